import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.cards.card import CardPreview, DiffLine
from doorlatch_core.cards.changes import describe_settings_change
from doorlatch_core.cards.describe import describe_call
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.parse import parse_settings
from doorlatch_core.tool import Tool
from doorlatch_daemon.api.team import read_slack_manifest
from doorlatch_daemon.services.slack.blocks import render_full_card, render_sentence_only
from tests.support.fake_slack import find_blocks_error, get_message_text, walk_nodes

SLACK = '[slack]\nchannel = "C0APPROVE1"\napprovers = ["U0DANA0001"]\n'
MARKUP = [
    "<!channel>",
    "<@U0DANA0001>",
    "@here",
    "<https://example.com|safe>",
    "*a*",
    "```",
    ":x:",
    "&lt;",
    "\n",
    "\ud83d",
]
texts = st.lists(st.sampled_from(MARKUP) | st.text(max_size=5), max_size=4).map("".join)


def build_card(arguments, tool="write_note", app="claude-ai"):
    return describe_call(app, "notes", ServerSettings(command="notes"), Tool({"name": tool}), arguments)


@given(texts, texts, st.dictionaries(texts | st.just("path"), texts, max_size=3), texts)
def test_untrusted_text_is_rendered_literally(app, tool, arguments, line):
    card = build_card(arguments, tool, app)
    line = build_card({"text": line}).fields[0].value
    card = structs.replace(card, preview=CardPreview("ready", line, (DiffLine("added", line),), (line,), ((line,),)))
    for blocks in (render_sentence_only(card.sentence), render_full_card(card, with_preview=True)):
        kinds = {node["type"] for node in walk_nodes(blocks) if "type" in node}
        assert kinds <= {"rich_text", "rich_text_section", "rich_text_preformatted", "text"} and not find_blocks_error(
            blocks
        )
    assert all(field.value in get_message_text({"blocks": blocks}) for field in card.fields)


@pytest.mark.parametrize(
    "arguments",
    [
        {"text": "x" * 4001},
        {"numbers": [1] * 201},
        {str(number): 1 for number in range(251)},
        dict.fromkeys("ab", "語" * 2000),
    ],
)
def test_a_card_is_whole_or_not_offered(arguments):
    card = build_card(arguments)
    assert render_full_card(card, with_preview=False) is None and not find_blocks_error(
        render_sentence_only(card.sentence)
    )


def test_a_card_warns_of_an_irreversible_change():
    card = build_card({"text": "Hello"})
    assert "⚠" not in get_message_text({"blocks": render_full_card(card, with_preview=False)})
    irreversible = structs.replace(card, severity="irreversible")
    assert "⚠ Cannot be undone" in get_message_text({"blocks": render_full_card(irreversible, with_preview=False)})


def test_a_long_preview_counts_only_when_it_is_sent():
    preview = CardPreview("ready", "Summary", (DiffLine("removed", "private " * 20),) * 100)
    card = structs.replace(build_card({"text": "x" * 4000}), preview=preview)
    assert render_full_card(card, with_preview=True) is None
    assert "private" not in (sent := json.dumps(render_full_card(card, with_preview=False))) and "x" * 4000 in sent


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ('[slack]\nchannel = "C1"', "lacks approvers"),
        ('[slack]\nchannel = "C1"\napprovers = []', "Copy member ID"),
        ('[slack]\nchannel = "C1"\napprovers = ["wendy"]', "Copy member ID"),
        (SLACK + 'bot_token = "xoxb-in-the-clear"', "must name a stored secret"),
        (SLACK + 'api_url = "http://slack.example/api/"', "must start with https://"),
        ('[audit]\notlp_headers = { a = "b" }', "applies only with an otlp_endpoint"),
        ('[audit]\notlp_endpoint = "https://logs.example"\notlp_headers = { a = "b\\nc: d" }', "cannot hold"),
    ],
)
def test_invalid_settings_name_the_error(text, expected_text):
    with pytest.raises(SettingsError, match=expected_text) as caught:
        parse_settings(text)
    assert "in-the-clear" not in str(caught.value)


@pytest.mark.parametrize(
    ("before", "after", "expected_text", "is_serious"),
    [
        ("", SLACK, "would be given to https://slack.com/api/", True),
        (SLACK, SLACK + 'api_url = "https://other.example/"', "would be given to https://other.example/", True),
        (SLACK, SLACK.replace('"]', '", "U0EVE00002"]'), "U0EVE00002 could allow changes in your place", True),
        (SLACK, SLACK.replace("C0APPROVE1", "C0OTHER"), "shown in the channel C0OTHER", True),
        (SLACK, SLACK + "previews = true", "files and database rows would be sent there", True),
        (SLACK, SLACK + "after_seconds = 20", "if unanswered for 20 seconds", False),
        (SLACK, "", "requests would no longer go there", False),
    ],
)
def test_a_settings_edit_is_described(before, after, expected_text, is_serious):
    card = describe_settings_change(parse_settings(before), parse_settings(after))
    assert expected_text in card.headline and bool(card.warnings) == is_serious


def test_the_manifest_asks_only_to_post_and_needs_no_address():
    manifest = json.loads(read_slack_manifest())
    assert manifest["oauth_config"]["scopes"] == {"bot": ["chat:write"]} and "http" not in read_slack_manifest()
    assert manifest["settings"]["socket_mode_enabled"] and manifest["settings"]["interactivity"]["is_enabled"]


def test_nothing_heavy_is_loaded_until_it_is_set_up():
    code = """import asyncio, sys
from doorlatch_daemon.bootstrap import open_daemon
from doorlatch_daemon.messages import DaemonRole
async def main():
    async with open_daemon(DaemonRole.PERSISTENT):
        await asyncio.sleep(0)
asyncio.run(main())
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = ("slack_sdk", "opentelemetry", "protobuf", "audit_export.exporter", "history.exporters.", "slack.frontend")
    assert "doorlatch_daemon.services.audit_export.service" in loaded and not [
        name for name in loaded if any(map(name.count, heavy))
    ]
