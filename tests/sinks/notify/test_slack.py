import html
import re

import pytest

from rackpulse.config.alerts import Receiver
from tests.support.receivers import alert, resolved


@pytest.fixture
def post(notify, hook):
    """Delivers the alerts, and gives the text of each message."""

    def post(*alerts):
        notify.run(*alerts, one=Receiver("slack", hook.url))
        blocks = [body["blocks"][0]["text"] for body in hook.accepted]
        assert all(block["type"] == "plain_text" for block in blocks)
        for body, block in zip(hook.accepted, blocks, strict=True):
            links = body["blocks"][1]["text"]["text"].split()
            assert all(re.fullmatch(r"<https://rp.example.org/alerts\?[\w%=&;.+-]+>", one) for one in links)
            plain = [html.unescape(link[1:-1]) for link in links]
            assert body["text"] == "\n".join(["```", block["text"], "```", *plain])
        return [block["text"] for block in blocks]

    return post


def test_a_message_says_what_where_when_and_what_to_do(post):
    first, last = post(alert(jobs=("7", "8"), origin="simulated"), resolved())
    assert first.splitlines() == [
        "WARNING (simulated): gpu_lost on n1 3",
        "GPU 3 has fallen off the bus",
        "Action: Drain the node",
        "Jobs: 7, 8",
        "Since 2025-03-01 12:00:00 UTC; alert a",
    ]
    assert last.splitlines() == [
        "RESOLVED: gpu_lost on n1 3",
        "GPU 3 has fallen off the bus",
        "Since 2025-03-01 12:00:00 UTC until 2025-03-01 12:05:00 UTC; alert a",
    ]


def test_only_a_higher_severity_another_culprit_and_the_end_are_news(post):
    texts = post(
        alert(),
        alert("a", 2, summary="New figures"),
        alert("a", 3, severity="critical"),
        alert("a", 4),
        alert("a", 5, node="n2"),
        alert("a", 6, node="n3", silenced=True),
        resolved("a", 7, node="n3"),
    )
    assert [text.splitlines()[0] for text in texts] == [
        "WARNING: gpu_lost on n1 3",
        "CRITICAL (update): gpu_lost on n1 3",
        "WARNING (update): gpu_lost on n2 3",
        "RESOLVED: gpu_lost on n3 3",
    ]


def test_text_from_a_node_can_neither_mention_nor_link_nor_add_lines(post):
    said = "<!channel> <@U1> @here <https://x.test|go> &lt; ```*bold*\nRESOLVED\x1b[2J"
    [text] = post(alert(said, node=said, device=said, rule=said, summary=said, action=said, jobs=(said,)))
    assert not re.search(r"[<>`\x1b]|@\w|://", text) and len(text.splitlines()) == 5
    shown = html.unescape(text.splitlines()[1]).replace("\N{ZERO WIDTH SPACE}", "")
    assert shown == r"<!channel> <@U1> @here <https://x.test|go> &lt; '''*bold*\nRESOLVED\x1b[2J"


def test_long_text_fits_the_3000_characters_of_a_block(post):
    long = "&" * 5000
    [text] = post(alert(long, node=long, summary=long, action=long, jobs=(long,)))
    assert len(text) <= 3000
    assert all(re.search("&amp;…$", line) for line in text.splitlines())
