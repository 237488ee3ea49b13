import json

from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.secrets.marker import REDACTION_MARKER
from doorlatch_core.secrets.redaction import SecretRedactor


@given(st.text('ab1_-./"\\é &<😀', min_size=4, max_size=30), st.randoms())
def test_no_json_escape_hides_a_secret_from_the_fast_check(secret, random):
    def encode_character(letter):
        escaped = json.dumps(letter)[1:-1] if ord(letter) > 127 else random.choice(["\\u%04x", "\\u%04X"]) % ord(letter)
        return random.choice([json.dumps(letter, ensure_ascii=False)[1:-1]] * 3 + [escaped])

    frame = '{"a": "x ' + "".join(map(encode_character, secret)) + ' y"}'
    redactor = SecretRedactor({"one": secret, "two": "another-secret"}, server_secret_names=["one"])
    assert redactor.may_contain_secret(frame.encode())
    assert secret not in redactor.redact_value(json.loads(frame))["a"]


def test_the_password_inside_a_secret_is_removed_and_the_rest_is_left():
    secrets = ["postgres://app:p%40ss-1@db.example/shop", "Bearer abcdefgh123", "123456789012"]
    redactor = SecretRedactor(dict(zip("abc", secrets, strict=True)))
    text = {"a": "p@ss-1 on db.example, cEBzcy0x", "abcdefgh123": [123456789012, 5]}
    assert redactor.redact_value(text) == {
        "a": f"{REDACTION_MARKER} on db.example, {REDACTION_MARKER}",
        REDACTION_MARKER: [REDACTION_MARKER, 5],
    }
    assert not redactor.may_contain_secret(b'{"text": "an ordinary caf\\u00e9"}') and not SecretRedactor(
        {}
    ).may_contain_secret(b"\\u0041")


def test_a_common_word_is_removed_only_whole_and_only_for_the_server_that_has_it():
    text = {"method": "root", "params": {"root": "roots, chroot, get-root and root.", "tools": [{"name": "root"}]}}
    assert SecretRedactor({"db": "root"}).redact_message(text) == text
    cleaned = SecretRedactor({"db": "root"}, server_secret_names=["db"]).redact_message(text)
    assert cleaned == text | {"params": text["params"] | {"root": f"roots, chroot, get-root and {REDACTION_MARKER}."}}
