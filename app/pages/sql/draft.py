"""Keeps SQL that was typed but not yet run in the browser tab's storage.

The server cannot keep it: it sees a form's text only when that is run, and each link starts a new session.
"""

from zlib import crc32

import streamlit as st

_SCRIPT = """{
    const asked = () => new URLSearchParams(location.search).get("q") ?? "";
    const item = "rackpulse sql draft", query = asked();
    const save = text => sessionStorage.setItem(item, JSON.stringify({query, text}));
    const saved = JSON.parse(sessionStorage.getItem(item));
    let draft = saved && (!query || query === saved.query) ? saved.text : query;
    save(draft);
    // The editor may appear late, and resets its text just after it has.
    let triesLeft = 300;
    const restore = () => {
        const editor = document.querySelector(".st-key-%s textarea");
        if (editor) {
            triesLeft = Math.min(triesLeft, 20);
            editor.oninput = () => save(draft = editor.value);
            if (!["", query].includes(editor.value)) editor.oninput();
            else if (draft !== query && draft !== editor.value) {
                // React notices a new value only if it is set as typing would set it.
                Reflect.set(HTMLTextAreaElement.prototype, "value", draft, editor);
                editor.dispatchEvent(new Event("input", {bubbles: true}));
            }
        }
        if (triesLeft-- && query === asked()) setTimeout(restore, 100);
    };
    restore();
}"""


def keep_draft(editor_key: str, query: str) -> None:
    """Save the editor's text, and restore it if the URL has no query or the one that was being edited."""
    # The checksum changes the script with each query, so that the browser runs it again.
    script = f"<script>{_SCRIPT % editor_key} // {crc32(query.encode())}</script>"
    st.html(script, unsafe_allow_javascript=True)
