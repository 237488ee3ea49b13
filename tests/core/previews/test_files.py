"""Against the reference filesystem server."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from doorlatch_core.secrets.marker import REDACTION_MARKER
from doorlatch_core.secrets.redaction import SecretRedactor
from doorlatch_core.settings.model import ServerSettings, ToolSettings

pytestmark = pytest.mark.anyio
PROGRAM = Path(__file__).parents[3] / ".tools/node/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
OFFER = "".join(f"Line {number}\n" for number in range(1, 11))


@pytest.fixture(scope="module")
def server(run_server, tmp_path_factory):
    if not (PROGRAM.exists() and shutil.which("node")):
        pytest.skip("the npm filesystem server is not installed")
    dry_run_tools = {"edit_file": ToolSettings(preview_with={"dryRun": True})}
    settings = ServerSettings(
        command="node", args=(str(PROGRAM), str(tmp_path_factory.getbasetemp())), tools=dry_run_tools
    )
    with run_server(settings) as started:
        yield settings, *started


@pytest.fixture
def files(server, new_session):
    return new_session(*server)


@pytest.fixture
def offer(tmp_path):
    path = tmp_path / "Documents" / "Offer.txt"
    path.parent.mkdir()
    path.write_text(OFFER)
    return path


def list_changed_lines(card):
    return [(line.kind, line.text) for line in card.preview.diff if line.kind in ("removed", "added")]


@pytest.mark.parametrize(
    ("content", "action", "severity"),
    [
        (OFFER.replace("Line 2\nLine 3\nLine 4", "a\nb\nc"), "replace 3 lines in", "serious"),
        (OFFER + "More\n", "add 1 line to", "change"),
        ("", "remove 10 lines from", "serious"),
        ("New\n", "replace 10 lines with 1 line in", "serious"),
    ],
)
async def test_overwriting(files, offer, content, action, severity):
    card, fingerprint = await files.preview("write_file", path=str(offer), content=content)
    assert (card.headline, card.severity) == (f"Claude wants to {action} Offer.txt, in Documents.", severity)
    assert not any("If this file" in warning for warning in card.warnings)
    assert fingerprint
    assert offer.read_text() == OFFER


async def test_a_new_file(files, offer):
    card, _ = await files.preview("write_file", path=str(offer.with_name("New.txt")), content="Hello\n")
    assert (card.headline, card.severity, card.warnings) == (
        "Claude wants to create New.txt, in Documents.",
        "change",
        (),
    )
    assert list_changed_lines(card) == [("added", "Hello")]


async def test_the_fingerprint_follows_the_file(files, offer):
    async def fingerprint():
        return (await files.preview("write_file", path=str(offer), content="x"))[1]

    first = await fingerprint()
    offer.touch()
    assert await fingerprint() == first
    offer.write_text("")
    empty = await fingerprint()
    offer.unlink()
    assert len({first, empty, await fingerprint()}) == 3


@pytest.mark.parametrize("content", [b"\x89PNG\0\xff", b"x" * 10_000_001], ids=["binary", "huge"])
async def test_a_file_that_cannot_be_compared_is_still_described_as_overwritten(files, offer, content):
    offer.write_bytes(content)
    card, _ = await files.preview("write_file", path=str(offer), content="x")
    assert (card.headline, card.severity) == (
        "Claude wants to replace everything in Offer.txt, in Documents.",
        "irreversible",
    )


async def test_a_refusal_is_never_taken_for_a_missing_file(files, offer):
    card, fingerprint = await files.preview("write_file", path="/ENOENT: no such file", content="x")
    assert (card.preview.state, fingerprint, card.severity) == ("failed", None, "serious")
    assert "Access denied" in card.preview.summary


async def test_a_blocked_reader_fails_the_preview(files, offer):
    files.blocked = {"read_text_file"}
    card, fingerprint = await files.preview("write_file", path=str(offer), content="x")
    assert (card.preview.state, fingerprint) == ("failed", None)
    assert "Line 1" not in repr(card)


async def test_writing_back_a_scrubbed_file_is_warned_of(files, offer):
    offer.write_text(f"KEY={REDACTION_MARKER}\n")  # as the bridge hands over a file that holds a stored secret
    card, _ = await files.preview("write_file", path=str(offer), content=f"KEY={REDACTION_MARKER}\nDEBUG=1\n")
    assert (card.severity, "stored secrets" in card.warnings[0]) == ("serious", True)


async def test_secrets_in_the_file_are_hidden(files, offer):
    offer.write_text("DB_PASSWORD=Hunter2x9\nDEBUG=0\n")
    card, _ = await files.preview("write_file", path=str(offer), content="DEBUG=1\n")
    assert list_changed_lines(card)[0] == ("removed", "DB_PASSWORD=[hidden]")


@pytest.mark.parametrize("old", ["Line 5\n", "Line", "   Line 5  "], ids=["exact", "repeated", "loose"])
async def test_an_edit_shows_what_the_server_then_does(files, offer, old):
    arguments = {"path": str(offer), "edits": [{"oldText": old, "newText": "-- Five $&\n"}]}
    card, _ = await files.preview("edit_file", **arguments)
    assert offer.read_text() == OFFER
    assert card.headline.startswith("Claude wants to replace 1 line")
    assert card.preview.text == ""
    files.call("edit_file", arguments)
    before, after = OFFER.splitlines(), offer.read_text().splitlines()
    removed, added = [line for line in before if line not in after], [line for line in after if line not in before]
    assert list_changed_lines(card) == [("removed", line) for line in removed] + [("added", line) for line in added]


async def test_an_edit_that_may_fall_within_a_stored_secret_is_not_guessed_at(server, new_session, offer):
    settings, definitions, call = server
    redactor = SecretRedactor({"database": (address := "postgres://app:S3cretPw9x@localhost/shop")})
    files = new_session(settings, definitions, lambda *request: redactor.redact_value(call(*request)))
    offer.write_text(f"DATABASE={address}\nHOST=localhost\n")
    card, _ = await files.preview("edit_file", path=str(offer), edits=[{"oldText": "localhost", "newText": "db"}])
    assert [text.partition("=")[0] for _, text in list_changed_lines(card)] == ["DATABASE", "DATABASE"]
    assert "S3cretPw9x" not in repr(card)


async def test_an_edit_of_a_file_with_windows_line_endings(files, offer):
    offer.write_bytes(b"a\r\nb\r\n")
    card, _ = await files.preview("edit_file", path=str(offer), edits=[{"oldText": "b", "newText": "B"}])
    assert "line endings" in card.preview.summary


async def test_an_edit_that_will_not_apply(files, offer):
    card, _ = await files.preview("edit_file", path=str(offer), edits=[{"oldText": "absent", "newText": ""}])
    assert card.preview.state == "failed"


async def test_an_unconfigured_dry_run_is_not_used(files, offer):
    files.settings = replace(files.settings, args=(), tools={})
    card, _ = await files.preview("edit_file", path=str(offer), edits=[{"oldText": "Line", "newText": ""}])
    assert "more than once" in card.preview.summary
    assert "edit_file" not in dict(files.reads)


async def test_moving(files, offer):
    target = offer.with_name("Final.txt")
    card, free = await files.preview("move_file", source=str(offer), destination=str(target))
    assert card.headline == "Claude wants to rename Offer.txt to Final.txt, in Documents."
    assert card.preview.summary == "This moves one file. Nothing is overwritten."
    target.write_text("Precious")
    card, taken = await files.preview("move_file", source=str(offer), destination=str(target))
    assert "overwritten" in card.warnings[0]
    assert free != taken


async def test_other_calls_have_no_preview(files):
    assert not files.can_preview("create_directory", path="a")
    assert not files.can_preview("write_file", path=["a"], content="x")


async def test_the_digest_of_a_missing_file_equals_the_one_in_released_inbox_files(files, offer):
    released_state = b"\"Entry(exists=False, is_folder=False, size=None, modified='')\""
    _, digest = await files.preview("write_file", path=str(offer.with_name("New.txt")), content="Hello\n")
    assert digest == hashlib.sha256(released_state).hexdigest()


async def test_the_digest_of_a_move_equals_the_one_in_released_inbox_files(files, offer):
    def call_tool(name, arguments):
        return {"content": [{"type": "text", "text": "size: 7\nmodified: Monday\nisDirectory: true"}]}

    files.call = call_tool
    _, digest = await files.preview("move_file", source=str(offer), destination=str(offer.with_name("New.txt")))
    released_state = ["Entry(exists=True, is_folder=True, size=7, modified='Monday')"] * 2
    assert digest == hashlib.sha256(json.dumps(released_state).encode()).hexdigest()
