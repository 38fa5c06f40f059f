"""The button that copies the page's address. It works in the browser, which alone has the clipboard."""

import streamlit as st

from rackpulse.app.components.style import LINK

# Browsers offer `navigator.clipboard` only with TLS or on localhost. Elsewhere, the older command works.
_BUTTON = f"""<button class="rp-copy" aria-label="Copy link" title="Copy link"></button>
<style>
.rp-copy {{ display: flex; align-items: center; gap: .4rem; height: 2.5rem; padding: 0 .6rem; color: inherit;
    background: none; border: 1px solid #80808055; border-radius: .5rem; font-size: .875rem;
    white-space: nowrap }}
.rp-copy:hover {{ border-color: {LINK} }}
.rp-copy::before {{ content: "link"; font: 1.15rem "Material Symbols Rounded" }}
.rp-copy::after {{ content: attr(aria-label) }}
.rp-copy[aria-label="Copied"]::before {{ content: "check" }}
@media (width < 900px) {{ .rp-copy::after {{ content: none }} }}
</style>
<script>
if (!window.copyLink) {{
  const byCommand = () => {{
    const fill = event => {{
      event.clipboardData.setData("text/plain", location.href);
      event.preventDefault();
    }};
    document.addEventListener("copy", fill);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return isCopied;
  }};
  window.copyLink = async event => {{
    const button = event.target.closest?.(".rp-copy");
    if (!button) return;
    const byClipboard = navigator.clipboard?.writeText(location.href).then(() => true, byCommand);
    if (!await (byClipboard ?? byCommand())) return prompt("Copy this link:", location.href);
    button.ariaLabel = "Copied";
    setTimeout(() => button.ariaLabel = "Copy link", 2000);
  }};
  document.addEventListener("click", copyLink);
}}
</script>"""


def show_copy_link() -> None:
    st.html(_BUTTON, width="content", unsafe_allow_javascript=True)
