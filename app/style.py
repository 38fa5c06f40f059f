"""What the pages add to Streamlit's own style."""

from rackpulse.app.colours import BLUE, LINK, ORANGE, RED

# Translucent colours suit both the light and the dark theme.
STYLE = f"""<style>
.stMainBlockContainer {{ padding: 4.2rem clamp(1rem, 3vw, 3rem) 4rem }}
.stMainBlockContainer > .stVerticalBlock {{ position: relative }}
.stMainBlockContainer h1 {{ font-size: 2rem; padding: 0 0 .2rem }}
.stMainBlockContainer h3 {{ font-size: 1.35rem; padding: .6rem 0 .4rem }}
div:has(> .st-key-picker) {{ position: absolute; top: 0; right: 0; z-index: 1; width: auto }}
.stElementContainer:has(.rp-table) {{ overflow-x: auto }} /* Its scroll outlives a refresh. */
.rp-table {{ border-collapse: collapse; width: 100%; font-size: .875rem; font-variant-numeric: tabular-nums }}
.rp-table th {{ font-weight: 600; opacity: .7; white-space: nowrap }}
.rp-table th, .rp-table td {{ text-align: left; vertical-align: top; padding: .3rem .9rem .3rem 0;
    border-bottom: 1px solid #80808033 }}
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
</style>"""
