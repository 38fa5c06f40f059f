"""Bytes become text in one way."""

import ast
from pathlib import Path

import rackpulse
from rackpulse.system.text import to_text

ROOT = Path(rackpulse.__file__).parent.parent
DECODERS = {"rackpulse/system/text.py", "rackpulse/importers/text.py"}


def test_a_byte_order_mark_is_dropped_and_bad_bytes_are_replaced():
    assert to_text(b"\xef\xbb\xbfn\xc3\xa9 \xe9") == "né \ufffd"


def chooses_a_decoding(node):
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return False
    names_a_codec = any(isinstance(argument, ast.Constant) for argument in node.args)
    has_options = any(keyword.arg in ("encoding", "errors") for keyword in node.keywords)
    return node.func.attr == "read_text" or (
        node.func.attr in ("decode", "open", "run")
        and (has_options or (node.func.attr == "decode" and names_a_codec))
    )


def test_no_other_module_chooses_an_encoding_or_an_error_policy():
    folders = ("app", "processors", "producers", "rackpulse", "sinks")
    files = {path.resolve() for folder in folders for path in (ROOT / folder).rglob("*.py")}
    found = {
        str(path.relative_to(ROOT))
        for path in files
        if any(map(chooses_a_decoding, ast.walk(ast.parse(path.read_bytes()))))
    }
    assert found == DECODERS
