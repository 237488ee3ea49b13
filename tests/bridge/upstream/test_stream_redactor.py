"""Secrets are redacted however the text is split into chunks."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.listeners.stderr_labels import StderrLabeler
from doorlatch_bridge.upstream.stream_redactor import StreamRedactor
from doorlatch_core.secrets.redaction import REDACTION_MARKER, SecretRedactor

SECRETS = {"token": "4tok-9fK2mQx7Lp4", "overlapping": "Lp4-Zq81hhVv03x", "multiline": "Qm93x7Lp2Kd8\nw81Jd02Mx9Zt"}
REDACTOR = SecretRedactor(SECRETS, SECRETS)
texts = st.lists(st.sampled_from([*SECRETS.values(), "4to", "Lp", " ", "\n", "é", "code"]), max_size=12).map("".join)


def build_redactor():
    redactor = StreamRedactor()
    redactor.set_redactors([REDACTOR])
    return redactor


def split_text(text, indexes):
    boundaries = [0, *sorted(index % (len(text) + 1) for index in indexes), len(text)]
    return [text[start:end] for start, end in pairwise(boundaries)]


@given(texts, st.lists(st.integers(0, 500)), st.booleans())
def test_no_split_reveals_a_secret_or_loses_other_text(text, indexes, is_idle_between_chunks):
    redactor, output = build_redactor(), ""
    for chunk in split_text(text + "\nend", indexes):
        output += redactor.feed(chunk) + (redactor.flush_idle() if is_idle_between_chunks else "")
    output += redactor.finish()
    assert not any(part in output for part in ("4tok", "9fK2", "Zq81", "Qm93", "w81J"))
    assert output.count("code") == text.count("code") and output.endswith("\nend")
    if not any(secret in text for secret in SECRETS.values()):
        assert output == text + "\nend"


def test_a_prompt_that_ends_as_a_secret_begins_is_complete_once_idle():
    redactor = build_redactor()
    assert redactor.feed("Enter WXYZ-1234") + redactor.flush_idle() == "Enter WXYZ-1234"
    assert redactor.feed("tok-9fK2mQx7Lp4.") == f"{REDACTION_MARKER}."


def test_a_secret_that_is_cut_by_dropped_text_or_by_the_end_is_redacted():
    redactor = build_redactor()
    redactor.skip("dropped 4tok-")
    assert (
        redactor.feed("9fK2mQx7Lp4 kept 4tok-9fK") + redactor.finish() == f"{REDACTION_MARKER} kept {REDACTION_MARKER}"
    )


def test_lines_of_several_servers_are_labelled_and_never_joined():
    labeler, chunks = StderrLabeler(), [("a", "one\ntw"), ("a", "o"), ("b", "three\n"), ("b", "\n")]
    assert "".join(labeler.label_lines(*chunk) for chunk in chunks) == "[a] one\n[a] two\n[b] three\n[b] \n"
