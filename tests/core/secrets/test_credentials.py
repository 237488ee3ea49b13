import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.secrets.credentials import is_credential
from doorlatch_core.secrets.keys import Keys
from doorlatch_core.secrets.marker import REDACTION_MARKER, contains_marker
from doorlatch_core.secrets.redaction import SecretRedactor
from doorlatch_core.secrets.vault import Vault, open_vault

FIRST, SECOND = "Zq81storedKey7731xk", "Wm42otherKey9950pf"
KEYS = Keys("keyring", b"k" * 32, b"v" * 32)
PEM_LINE = base64.b64encode(bytes(range(100, 148))).decode()
SERVICE_ACCOUNT = {
    "type": "service_account",
    "project_id": "harbour-prod-4412",
    "client_email": "robot@harbour.example",
    "token_uri": "https://oauth.example/token",
    "private_key": f"-----BEGIN PRIVATE KEY-----\n{PEM_LINE}\n-----END PRIVATE KEY-----\n",
}


@pytest.mark.parametrize(
    ("secret", "credentials", "ordinary"),
    [
        *((separator.join([FIRST, SECOND]), [FIRST, SECOND], []) for separator in (",", ", ", ";", " ", "\n", "|")),
        ("alpha-key-one,beta-key-two", ["alpha-key-one", "beta-key-two"], []),
        (json.dumps([FIRST, SECOND]), [FIRST, SECOND], []),
        (json.dumps({"live": FIRST, "db": {"password": "blue-sky-9"}}), [FIRST, "blue-sky-9"], ["password"]),
        (json.dumps({"Authorization": f"Bearer {FIRST}", "Version": "2022-06-28"}), [FIRST], ["2022-06-28"]),
        (json.dumps(SERVICE_ACCOUNT), [PEM_LINE], [*list(SERVICE_ACCOUNT.values())[:4], "-----BEGIN PRIVATE KEY-----"]),
        ("anna.berg@example.com:blue-sky-9", ["blue-sky-9"], ["anna.berg@example.com"]),
        (f"{FIRST}:{SECOND}", [FIRST, SECOND], []),
        (f"anna:{FIRST},bert:{SECOND}", [FIRST, SECOND], []),
        ("Basic " + base64.b64encode(b"anna.berg:blue-sky-9").decode(), ["blue-sky-9"], ["anna.berg"]),
        (f"sessionid={FIRST}; theme=dark-blue-1; csrftoken={SECOND}", [FIRST, SECOND], ["dark-blue-1"]),
        (f"li_at={FIRST}; d={SECOND}%3D", [FIRST, SECOND + "="], []),
        ("Server=db.example;User Id=app_user;Password=blue-sky-9;", ["blue-sky-9"], ["db.example", "app_user"]),
        (f"https://app:{FIRST}@db.example/x?api_key={SECOND}&mode=read-only", [FIRST, SECOND], ["read-only"]),
        (f"app:{FIRST}@tcp(db.example:3306)/shop", [FIRST], ["db.example"]),
        (f"team={FIRST},org={SECOND}", [FIRST, SECOND], []),
        (json.dumps({"team": FIRST, "database_id": SECOND}), [FIRST], [SECOND]),
        (json.dumps({"anna": "blue-sky-9", "bert": "red-sea-77"}), ["blue-sky-9", "red-sea-77"], []),
        (json.dumps({"tokens": {"work": "blue-sky-9", "user": "anna.berg"}}), ["blue-sky-9"], ["anna.berg"]),
        (json.dumps({FIRST: "admin", SECOND: "reader"}), [FIRST, SECOND], ["admin", "reader"]),
        (json.dumps({"user": "anna", "password": 1234567890123}), ["1234567890123"], ["anna"]),
        (json.dumps([{"name": "session", "value": "blue-sky-9"}]), ["blue-sky-9"], ["session"]),
        (base64.b64encode(json.dumps({"token": FIRST}).encode()).decode(), [FIRST], []),
        ("user: anna\npassword: blue-sky-9", ["blue-sky-9"], ["anna"]),
        (str({"user": "anna", "password": "blue-sky-9", "other": FIRST}), ["blue-sky-9", FIRST], ["anna"]),
        ("<login><password>blue-sky-9</password></login>", ["blue-sky-9"], []),
        ("machine db.example login anna password blue-sky-9", ["blue-sky-9"], ["db.example", "anna"]),
        ("anna:pa,ss;wo=rd9", ["pa,ss;wo=rd9"], ["anna"]),
        ("anna:blue-sky-9 bert:red-sea-77", ["blue-sky-9", "red-sea-77"], ["bert"]),
        (f"anna@example.com/token:{FIRST}", [FIRST], ["anna@example.com"]),
        (f":{FIRST}", [FIRST], []),
        (f"{FIRST}:", [FIRST], []),
        (f"{FIRST}.{SECOND}", [FIRST, SECOND], []),
        (f"{FIRST}= {SECOND}=", [FIRST + "=", SECOND + "="], []),
        ("db.example:5432:shop:anna:blue-sky-9", ["blue-sky-9"], ["db.example", "5432"]),
        ("scott/blue-sky-9@db.example:1521/shop", ["blue-sky-9"], ["scott"]),
        ("Server=db.example;Password=two words, &9;", ["two words, &9"], ["db.example"]),
        (f"Authorization=Bearer%20{FIRST},Other=Bearer {SECOND}", [FIRST, SECOND], []),
        (f"https://{FIRST}@git.example/repo", [FIRST], ["git.example"]),
        (f"https://hooks.example/services/T000/B000/{FIRST}", [FIRST], ["hooks.example"]),
        ("postgres://app:blue-sky-9@one/x,postgres://app:blue-sky-9@two/y", ["blue-sky-9"], []),
        ("mongodb://app:blue-sky-9@one.example:27017,two.example:27017/x", ["blue-sky-9"], ["two.example:27017/x"]),
        (f"anna@example.com,https://api.example,{FIRST}", [FIRST], ["anna@example.com", "https://api.example"]),
    ],
)
def test_every_credential_in_a_stored_value_is_redacted_alone(secret, credentials, ordinary):
    scrubber = SecretRedactor({"name": secret}, server_secret_names=["name"])
    for credential in credentials:
        assert scrubber.redact_text(f"bad key {credential}.") == f"bad key {REDACTION_MARKER}."
        assert scrubber.may_contain_secret(json.dumps(credential).encode())
    assert [scrubber.redact_text(text) for text in ordinary] == ordinary


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("crm-company", "Blue Harbour Ltd", False),
        ("crm-signature", "Kind regards, Anna Berg", False),
        ("crm-customer", "CUST-2024-000123", False),
        ("wiki-start-page", "3f2b8c1e-9d4a-4e6b-8a7c-5d1e2f3a4b5c", False),
        ("session-notes-company", "Blue Harbour Ltd", False),
        ("crm-secretary", "Anna Berg-Olsen", False),
        ("crm-author", "Krzysztof", False),
        ("crm-company", "Rechtsschutzversicherung", False),
        ("crm-vat", "DE123456789", False),
        ("crm-start", "2024-01-15T09:00:00Z", False),
        ("crm-office-hours", "09:00-17:30 CET", False),
        ("crm-embedder", "nomic-embed-text:latest", False),
        ("crm-query", "is:open label:bug", False),
        ("crm-subject", "Re:Your order", False),
        ("crm-session-prod", "blue-sky-9", True),
        ("crm-password", "Blue Harbour Ltd", True),
        ("crm-api-key", "3f2b8c1e-9d4a-4e6b-8a7c-5d1e2f3a4b5c", True),
        ("crm-thing", FIRST, True),
        ("crm-thing", "anna:blue sky", True),
        ("crm-thing", "postgres://app:blue-sky@db.example/shop", True),
    ],
)
def test_a_value_is_a_credential_by_its_name_or_its_format(name, value, expected):
    assert is_credential(name, value) == expected


def test_an_unconfirmed_secret_is_redacted_only_for_its_server():
    vault = Vault(open_vault(KEYS))
    vault.set("crm-company", "Blue Harbour Ltd", is_detected=True)
    vault.set("crm-thing", FIRST, is_detected=True)
    vault.set("typed", "Red Lantern Inc")
    vault = Vault(open_vault(KEYS))
    letter = f"Blue Harbour Ltd, Red Lantern Inc, {FIRST}"
    assert (
        SecretRedactor(vault.values, [], vault.unconfirmed).redact_text(letter)
        == f"Blue Harbour Ltd, {REDACTION_MARKER}, {REDACTION_MARKER}"
    )
    assert SecretRedactor(vault.values, ["crm-company"], vault.unconfirmed).redact_text(letter) == ", ".join(
        [REDACTION_MARKER] * 3
    )
    vault.set("crm-company", "Blue Harbour Ltd")
    assert not vault.unconfirmed


@given(st.text(max_size=40), st.text(max_size=40))
def test_the_marker_is_detected_in_any_context_and_encoding(before, after):
    raw = (text := before + REDACTION_MARKER + after).encode()
    encodings = (quote(raw), quote_plus(raw), raw.hex(), base64.b64encode(raw).decode())
    edits = (text.upper(), text.replace(" by ", " by\r\n  "), text.replace(" ", "\\ "))
    for form in (text, *encodings, base64.encodebytes(raw).decode(), *edits):
        assert contains_marker({"rows": [{"cell": form}]}) and contains_marker({form: 1})
    assert not contains_marker({"text": f"{before} Doorlatch removed a secret {after}"})


@pytest.mark.parametrize(
    "content",
    [
        ["TOKEN=[secret removed by", "Doorlatch]"],
        list(REDACTION_MARKER.encode()),
        [1, None, [{"nested": REDACTION_MARKER}]],
        "# [secret removed\n# by Doorlatch]",
        "[secret removed by <b>Doorlatch</b>]",
        REDACTION_MARKER.encode().hex(" "),
        f"echo '{base64.encodebytes(b'x' * 45 + REDACTION_MARKER.encode()).decode()}' | base64 -d > .env",
        *(REDACTION_MARKER.replace(" ", space) for space in ("\\u0020", "\\x20", "&#32;", "%2520", "\u202f")),
    ],
)
def test_the_marker_is_detected_when_split_or_escaped(content):
    assert contains_marker({"content": content})
