"""The dashboard's colours, icon and additions to Streamlit's style sheet."""

from typing import Final

BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
SKY, PINK, GREY, YELLOW = "#56b4e9", "#cc79a7", "#999999", "#d8c800"
COLOURS = [BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY, YELLOW]
"""Okabe and Ito's colours, which colour-blind readers can tell apart. Grey replaces black for dark themes."""
LINK = "#2b8ccc"
"""A blue that is readable in both the light and the dark theme."""
SEVERITY_COLOURS = {"critical": RED, "warning": ORANGE, "info": GREY}
HEAT_SCHEME: Final = "viridis"
"""The scheme for amounts. It gets lighter at every step, so colour-blind readers can read it too."""
HEAT_COLOURS = [
    *("#440154", "#482878", "#3e4989", "#31688e", "#26828e"),
    *("#1f9e89", "#35b779", "#6ece58", "#b5de2b", "#fde725"),
]
"""Ten even steps of that scheme."""
# Browsers would fetch one of Streamlit's own icons from another site.
ICON = f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">
<rect width="32" height="32" rx="6" fill="{BLUE}"/>
<path d="M4 17h6l4-10 5 18 3-8h6" fill="none" stroke="white" stroke-width="3" stroke-linejoin="round"/>
</svg>"""
# Translucent colours suit both the light and the dark theme.
STYLE = f"""<style>
.stMainBlockContainer {{ padding: 4.2rem clamp(1rem, 3vw, 3rem) 4rem }}
.stMainBlockContainer h1 {{ font-size: 2rem; padding: 0 0 .7rem }}
.stMainBlockContainer h3 {{ font-size: 1.35rem; padding: .6rem 0 .4rem }}
/* In a wide window the time picker has no height, so that it sits beside each page's title. */
div:has(> .st-key-picker) {{ height: 0; margin-bottom: -1rem; align-self: end; z-index: 1 }}
.st-key-picker {{ align-self: start }}
@media (width < 900px) {{ div:has(> .st-key-picker) {{ height: auto; margin-bottom: 0 }} }}
.st-key-waste {{ row-gap: 1rem }}
.st-key-waste > div {{ flex: 1 1 auto; width: auto }}
.stElementContainer:has(.rp-table) {{ overflow-x: auto }} /* Keeps the scroll position on refresh. */
.rp-table {{ border-collapse: collapse; width: 100%; font-size: .875rem; font-variant-numeric: tabular-nums }}
.rp-table th {{ font-weight: 600; opacity: .7; white-space: nowrap }}
.rp-table th, .rp-table td {{ text-align: left; vertical-align: top; padding: .3rem .9rem .3rem 0;
    border-bottom: 1px solid #80808033 }}
@media (width < 1200px) {{
    .rp-prose {{ display: grid; grid-template-columns: repeat(var(--columns), auto) }}
    .rp-prose tbody {{ display: contents }}
    .rp-prose tr {{ display: grid; grid-column: 1 / -1; grid-template-columns: subgrid; padding: .3rem 0;
        border-bottom: 1px solid #80808033 }}
    .rp-prose tr > :is(th, td) {{ padding: 0 .6rem 0 0; border: 0; white-space: normal }}
    .rp-prose :is(th, td):last-child {{ grid-column: 1 / -1; margin-left: 1.5rem }}
}}
.stHtml a {{ color: {LINK} }}
.rp-bad, .rp-warn, .rp-good {{ border-radius: .25rem; padding: 0 .3rem; box-decoration-break: clone }}
.rp-bad {{ background: {RED}55; font-weight: 600 }}
.rp-warn {{ background: {ORANGE}44 }}
.rp-good {{ background: {BLUE}33 }}
.stHtml .rp-bad a, .stHtml .rp-warn a {{ color: inherit }}
.rp-whole {{ white-space: nowrap }}
.rp-faint {{ opacity: .6 }}
.rp-strong {{ font-weight: 600 }}
.rp-key {{ display: flex; flex-direction: column; gap: .3rem; font-size: .875rem }}
.rp-key i {{ display: inline-block; width: 1rem; height: 1rem; margin-right: .35rem; vertical-align: -.2rem;
    border: 1px solid #80808066; color: white; font: normal .9rem/.8rem sans-serif; text-align: center;
    overflow: hidden }}
.rp-figures {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(7.8rem, 1fr)); gap: .6rem }}
.rp-figures > div {{ border: 1px solid #80808044; border-radius: .5rem; padding: .5rem .8rem;
    font-size: .875rem }}
.rp-figures > div:has(a):hover {{ border-color: {LINK} }}
.stHtml .rp-figures a {{ display: block; color: inherit; text-decoration: none }}
.rp-figures b {{ display: block; font-size: clamp(1.3rem, 2vw, 1.75rem); line-height: 1.25 }}
.rp-figures small {{ font-size: inherit; opacity: .75; overflow-wrap: anywhere }}
.rp-stat-bad {{ background: {RED}33; box-shadow: inset 5px 0 {RED} }}
.rp-stat-warn {{ background: {ORANGE}2a; box-shadow: inset 5px 0 {ORANGE} }}
.rp-stat-good {{ box-shadow: inset 5px 0 {BLUE} }}
.rp-heat {{ display: grid; grid-template-columns: fit-content(9rem) repeat(var(--columns), 1fr);
    gap: 3px 4px }}
.rp-heat > small {{ font: .7rem/var(--height) monospace; white-space: nowrap; overflow-x: clip;
    opacity: .75 }}
.rp-heat i {{ display: block; height: var(--height); border-radius: 2px }}
.stHtml .rp-heat a {{ color: inherit; text-decoration: none; min-width: 0 }}
.rp-heat a:hover i {{ outline: 2px solid {LINK} }}
.rp-named {{ grid-template-columns: repeat(auto-fill, minmax(8.5rem, 1fr)); gap: .4rem .8rem;
    --height: 26px }}
.rp-named small {{ display: flex; justify-content: space-between; gap: .4rem; white-space: nowrap }}
.rp-named small span:first-child {{ overflow: hidden; text-overflow: ellipsis }}
.rp-named i {{ --seams: linear-gradient(270deg, #808080aa 1px, #0000 0) 0 0 / calc(100% / var(--count)) }}
.rp-hatched {{ background: var(--seams, none), var(--stripes, none),
    linear-gradient(135deg, #0000 40%, #80808088 0 60%, #0000 0) 0 0 / 6px 6px #8080801a }}
.rp-alerted {{ outline: 2px solid {RED}; outline-offset: 1px }}
.rp-heat-key {{ display: flex; flex-wrap: wrap; gap: .2rem .7rem; margin-top: .7rem; font-size: .8rem }}
.rp-heat-key i {{ display: inline-block; width: .8rem; height: .8rem; margin: 0 .3rem -.1rem 0 }}
</style>"""
