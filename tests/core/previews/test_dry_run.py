import base64

import pytest

from doorlatch_core.settings.model import ServerSettings, ToolSettings

pytestmark = pytest.mark.anyio
TOOLS = [{"name": "update_banner", "inputSchema": {"properties": {"title": {}, "confirm": {}}}}]
DRY_RUN_SETTINGS = ServerSettings(command="x", tools={"update_banner": ToolSettings(preview_with={"confirm": False})})
PNG = b"\x89PNG\r\n\x1a\nrest"


def build_image(data):
    return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(data).decode()}


async def fetch_dry_run(new_session, result):
    session = new_session(DRY_RUN_SETTINGS, TOOLS, lambda _name, _arguments: result)
    actual = await session.preview("update_banner", title="New", confirm=True)
    assert session.reads == [("update_banner", {"title": "New", "confirm": False})]
    return actual


async def test_no_dry_run_without_preview_with(new_session):
    assert not new_session(ServerSettings(command="x"), TOOLS, None).can_preview("update_banner", confirm=True)


async def test_a_structured_answer(new_session):
    answer = {
        "summary": "Changes the title.",
        "diff": "--- a\n+++ banner\n@@ -1,2 +1,2 @@\n keep\n--- Old\n+New\u202e\n",
    }
    card, fingerprint = await fetch_dry_run(
        new_session, {"structuredContent": answer, "content": [build_image(b"<svg>"), build_image(PNG)]}
    )
    assert card.preview.summary == "The server says: “Changes the title.”"
    assert [(line.kind, line.text) for line in card.preview.diff] == [
        ("same", "keep"),
        ("removed", "-- Old"),
        ("added", "New⟨U+202E⟩"),
    ]
    assert card.preview.picture == PNG
    assert (await fetch_dry_run(new_session, {"structuredContent": answer | {"took": 3}}))[1] == fingerprint
    assert (await fetch_dry_run(new_session, {"structuredContent": answer | {"diff": "other"}}))[1] != fingerprint


async def test_an_answer_in_text(new_session):
    card, _ = await fetch_dry_run(
        new_session, {"content": [{"type": "text", "text": "Would set password=abc1\x1b"}, 7]}
    )
    assert card.preview.text.startswith("Would set password=[hidden]")


async def test_a_change_that_changes_nothing_shows_no_raw_answer(new_session):
    answer = {"summary": "It is already so.", "diff": ""}
    card, _ = await fetch_dry_run(
        new_session, {"structuredContent": answer, "content": [{"type": "text", "text": "{}"}]}
    )
    assert (card.preview.text, card.preview.diff) == ("", ())


async def test_an_error(new_session):
    card, fingerprint = await fetch_dry_run(
        new_session, {"isError": True, "content": [{"type": "text", "text": "No banner"}]}
    )
    assert (card.preview.state, "No banner" in card.preview.summary, fingerprint) == ("failed", True, None)
