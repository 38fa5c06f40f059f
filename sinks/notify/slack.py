"""Slack's incoming webhooks, which Mattermost and other chat servers accept too."""

import html
import re
from collections.abc import Sequence

import msgspec

from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.readable import Readable
from rackpulse.system.logs import printable

_LINE_CHARS = 560  # Five lines fit the 3,000 characters of a block.
_BREAK = "\N{ZERO WIDTH SPACE}"


class Slack(Readable):
    def post_of(self, lines: Sequence[str], links: Sequence[str]) -> Post:
        text = "\n".join(map(_escape, filter(None, lines)))
        linked = "\n".join(f"<{html.escape(link, quote=False)}>" for link in links)
        body = {
            "blocks": [
                {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}},
                {"type": "section", "text": {"type": "mrkdwn", "text": linked, "verbatim": True}},
            ],
            # Mattermost shows this instead of the blocks, always as Markdown, so it is in a code fence.
            "text": "\n".join(["```", text, "```", *links]),
            "parse": "none",
            "unfurl_links": False,
            "unfurl_media": False,
        }
        return Post(msgspec.json.encode(body))


def _escape(line: str) -> str:
    """Shorten and escape a line, so that it cannot mention a user, form a link or close the code fence."""
    line = html.escape(printable(line), quote=False)
    line = line.replace("`", "'").replace("@", f"@{_BREAK}").replace("://", f":{_BREAK}//")
    if len(line) <= _LINE_CHARS:
        return line
    return re.sub(r"&\w*$", "", line[: _LINE_CHARS - 1]) + "…"  # Do not cut an HTML entity in half.
