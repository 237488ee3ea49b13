"""A rejected file's message names the cause and the next step, in every reader of hand-edited files."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.app_setup import documents
from doorlatch_core.app_setup.importers.from_file import read_source
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.settings import load_settings
from doorlatch_core.settings.parse import parse_settings

JSON = '{\n  "servers": {\n    "a": {"command": "private"}\n  }\n}\n'
TOML = '[servers.a]\ncommand = "private"\n'
EDITS = {
    "```": lambda text: f"```text\n{text}```\n",
    "special kind of space": lambda text: text.replace(' "private', '\u00a0"private'),
    "invisible character": lambda text: text.replace(' "private', ' \u200b"private'),
    "straight quotation marks": lambda text: text.replace('"private"', "“private”"),
    "Windows path": lambda text: text.replace("private", r"C:\Users\private"),
    "merge conflict": lambda text: f"<<<<<<< HEAD\n{text}",
    "UTF-8": lambda text: text.encode("utf-16-le").decode(),
    "rich text": lambda text: "{\\rtf1\\ansi " + text,
}
READERS = {
    "app JSON": ("mcp.json", JSON, lambda path: documents.parse_document(path, path.read_bytes())),
    "app TOML": ("config.toml", TOML, lambda path: documents.parse_document(path, path.read_bytes())),
    "settings": ("config.toml", TOML, lambda path: parse_settings(path.read_text("utf-8"), path)),
    "CookieGuard": ("cookieguard.json", JSON, lambda path: load_settings(str(path))),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("expected", EDITS)
def test_the_cause_is_named_without_quoting_the_line(reader, expected, home):
    name, text, read_file = READERS[reader]
    (path := home / name).write_bytes(EDITS[expected](text).encode())
    with pytest.raises((DoorlatchError, CookieAuditError)) as error:
        read_file(path)
    message = str(error.value).replace(str(path), "")
    assert expected in message and "private" not in message


@pytest.mark.parametrize("content", [b"", b" \r\n", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("read_file", [read_source, lambda path: load_settings(str(path))])
def test_an_empty_file_is_reported_as_empty(content, read_file, home):
    (path := home / "cookieguard.json").write_bytes(content)
    with pytest.raises((DoorlatchError, CookieAuditError), match="is empty"):
        read_file(path)


@pytest.mark.parametrize(("name", "text"), [("cordon.config.ts", "export default {}"), ("mcp.json", JSON)])
def test_another_programs_file_as_config_points_to_init(name, text):
    with pytest.raises(DoorlatchError, match=f'doorlatch init --from "{name}"'):
        parse_settings(text, Path(name))
    assert list(parse_settings(TOML, Path(name)).servers) == ["a"]


def test_a_truncated_file_is_reported_as_truncated():
    with pytest.raises(DoorlatchError, match="ends too early"):
        documents.parse_document(Path("mcp.json"), JSON[:-3].encode())


@given(st.sampled_from(["a.json", "a.toml"]), st.text('{}[]",:=#/*\\\r\n\u00a0\u2028 a1', max_size=20))
def test_any_text_gives_a_table_or_a_message_with_the_path(name, text):
    try:
        assert isinstance(documents.parse_document(Path(name), text.encode()), dict)
    except documents.ConfigFileError as error:
        assert name in str(error)
