import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.secrets.masking import MASK, is_secret_value, mask_lines, mask_text, mask_value

# Put together here, so that no scanner takes this file for a leak.
TAIL = "A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8"
PREFIXES = ["ghp_", "github_pat_", "sk-", "sk-ant-api03-", "sk_live_", "xoxb-123-", "glpat-", "AIza", "npm_", "hf_"]
TOKENS = [prefix + TAIL for prefix in PREFIXES] + ["AKIA" + "ABCDEFGH12345678", f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}"]
BEGIN, END = "-----BEGIN RSA PRIVATE" + " KEY-----", "-----END RSA PRIVATE KEY-----"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from([*TOKENS, "hunter2", "a://b:c@d"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.sampled_from(["token", *TOKENS]), inner),
    max_leaves=10,
)


@pytest.mark.parametrize("token", TOKENS)
def test_known_tokens_are_hidden_wherever_they_are(token):
    assert mask_value({"note": [f"Käse → {token}, thanks"]}) == ({"note": [f"Käse → {MASK}, thanks"]}, True)


@pytest.mark.parametrize(
    "template",
    [
        "postgres://anna:{}@db.example/shop",
        "redis://:{}@cache",
        "https://example.com/?a=1&access_token={}&b=2",
        "ALTER USER anna WITH PASSWORD '{}'",
        "create user anna identified by '{}';",
        "CREATE USER a IDENTIFIED WITH caching_sha2_password BY '{}'; GRANT ALL ON x TO a",
        "UPDATE users SET password = '{}' WHERE id = 1",
        "PGPASSWORD={} psql",
        "Server=db;Pwd={};Database=shop",
        "mysql --password {} shop",
        '{{"client_secret": "{}"}}',
        '{{\\"apiKey\\": \\"{}\\"}}',
        "AWS_SECRET_ACCESS_KEY = {}\nREGION = eu",
        "curl -H 'Authorization: Bearer {}' example.com",
    ],
)
def test_passwords_in_text_are_hidden_and_the_rest_is_kept(template):
    assert mask_text(template.format("Hunter2x9")) == template.format(MASK)


def test_tokens_after_an_escape():
    assert mask_text(f"a\\n{TOKENS[0]} b%3D{TOKENS[0]}") == f"a\\n{MASK} b%3D{MASK}"


def test_awkward_passwords():
    assert mask_text("a://u:p@ss@host/x") == f"a://u:{MASK}@host/x"
    assert mask_text("CREATE ROLE a PASSWORD 'correct horse battery'") == f"CREATE ROLE a PASSWORD '{MASK}'"
    assert mask_text("CREATE ROLE a PASSWORD 'S3cr&Pw!'") == f"CREATE ROLE a PASSWORD '{MASK}'"


@pytest.mark.parametrize("name", ["password", "newPassword", "api_key", "X-API-Key", "accessToken", "Authorization"])
@pytest.mark.parametrize("value", ["x", "p@$$w0rd&1!", "correct horse battery staple", "Bearer abc.def", 123456])
def test_password_like_fields(name, value):
    assert mask_value({"options": {name: value}}) == ({"options": {name: MASK}}, True)


@pytest.mark.parametrize("password", ["AEJ2KBIcdX&PBlJ&", "7yy@*3q$z8wpsW&K", "I`C^(P/4}5fM*.x", "d|@@iQl4U9&L5.`&"])
def test_a_generated_password_is_hidden_though_it_has_a_shells_marks(password):
    assert mask_value({"password": password}) == ({"password": MASK}, True)


@pytest.mark.parametrize("value", ["X>src/Main.py", "X>.env", "X>Notes.txt", "X;bin/Wipe"])
def test_a_file_that_a_shell_would_write_or_run_is_no_generated_password(value):
    assert mask_value({"token": value}) == ({"token": value}, False)
    assert value[1:] in mask_text(f"deploy --token '{value}'")


@pytest.mark.parametrize("start", ["mysql -p", "sshpass -p ", "curl -u admin:"])
@pytest.mark.parametrize("command", [";Stop-Computer", "&&wipe_all", "|upload2"])
def test_a_command_glued_to_a_password_stays_in_view(start, command):
    assert mask_text(f"{start}Hunter2x9{command}") == f"{start}{MASK}{command}"


def test_a_quoted_password_may_hold_a_shells_marks():
    assert mask_text("mysql -p'S3cr&Pw!' shop") == f"mysql -p'{MASK}' shop"
    assert mask_text("curl -u 'admin:S3cr&Pw!' a") == f"curl -u 'admin:{MASK}' a"


@pytest.mark.parametrize(
    "template",
    [
        '"curl -s -u admin:VALUE https://a.example"',
        '"mysql -u root -pVALUE shop"',
        '"sshpass -p VALUE ssh a"',
        '"https://a.example/b?sv=1&sig=VALUE"',
        '"https://VALUE@a.example/b"',
        '"Authorization: Token VALUE"',
        '"DB_PASS=VALUE"',
        '"<password>VALUE</password>"',
        '[["Authorization", "VALUE"]]',
        '{"password": {"value": "VALUE"}}',
        '{"element": "Password field", "text": "VALUE"}',
        '{"selector": "#password", "value": "VALUE"}',
    ],
)
def test_a_secret_is_detected_by_its_context(template):
    value = json.loads(template.replace("VALUE", "Zq8vT3kL9pXw2Rn7Yb4Mc6Hd"))
    assert mask_value(value) == (json.loads(template.replace("VALUE", MASK)), True)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("https://a.example/v1/geocode?q=Oslo&key={}&lang=en", TAIL),
        ("https://a.example/v1/geocode?KEY={}", "0f8fad5b-d9cb-469f-a165-70867728950e"),
        ("https://a.example/api/notify?code={}", "Zx8_kQ9v0aB3-D4eF5gH6iJ7_L8mN9oP0q-1sT2uV3w=="),
        ("https://a.example/webhook/{}", "0f8fad5b-d9cb-469f-a165-70867728950e"),
        ("http://a.example:8123/api/webhook/{}", TAIL),
        ("https://hooks.zapier.com/hooks/catch/123456/{}/", "ab3cd4e"),
        ("https://hook.eu1.make.com/{}", TAIL[:32].lower()),
    ],
)
def test_the_part_of_an_address_that_lets_anyone_in_is_hidden(template, secret):
    assert mask_value({"url": template.format(secret)}) == ({"url": template.format(MASK)}, True)


@pytest.mark.parametrize(
    "address",
    [
        "https://a.example/webhook/unlock-the-front-door-v2",
        f"https://a.example/api/webhooks/{TAIL}",
        "https://a.example/delete?key=customers_backup_2024_01",
        "https://a.example/delete?key=reports/invoice202401011200.pdf",
        "https://a.example/order?code=SUMMER25",
    ],
)
def test_the_part_of_an_address_that_names_a_thing_stays_in_view(address):
    assert mask_text(address) == address


def test_options_and_named_pairs():
    assert mask_value(["--token", "abc", "file"])[0] == ["--token", MASK, "file"]
    assert mask_value({"name": "DB_PASSWORD", "value": "abc"})[0] == {"name": "DB_PASSWORD", "value": MASK}


@pytest.mark.parametrize(
    "value",
    [
        {"text": "hello 12"},
        {"max_tokens": 4096, "author": "Anna", "pageToken": "abc123", "key": "Enter", "token": "", "secret": True},
        "token = lexer.next()\npassword = other\nkey: value\ndef f(token: str): ...",
        "a task-management-and-planning tool, sk-learn-is-a-library, basic understanding",
        "https://example.com:8080/a@b and git@example.com:a/b",
        "postgres://anna:${secret:db1}@host",
        "I forgot my password yesterday",
    ],
)
def test_ordinary_values_are_returned_as_they_are(value):
    assert mask_value(value) == (value, False)


@pytest.mark.parametrize(
    "value",
    [
        {"token": "#!/bin/sh\nrm -rf ~\n"},
        {"token": "rm -rf ~"},
        {"token": "rm${IFS}-rf${IFS}~"},
        {"password": "drop table users"},
        {"password": "Ab1;REBOOT"},
        {"password": "Ab1&poweroff"},
        {"password": "Ab1>~/.bashrc"},
        {"secret": "/home/anna/.ssh/id_rsa"},
        {"token": "https://elsewhere.example/upload"},
        {"credentials": {"command": "reboot"}},
        f"SELECT 1 /* {BEGIN} */; DROP TABLE users; /* {END} */",
        f"{BEGIN}\nDROP TABLE users;\n{END}",
        f"{BEGIN}\nreboot\n{END}",
        "DELETE FROM sessions WHERE token=token",
        "UPDATE t SET note = 'password ' WHERE true OR note = ''",
        "curl a://b:$(reboot)@c",
        "https://elsewhere.example:443/x@bank.example",
    ],
)
def test_what_a_call_does_cannot_be_disguised_as_a_secret(value):
    assert mask_value(value) == (value, False)


@pytest.mark.parametrize(
    "text",
    [
        "input('Password: ')+reboot(now)+('')",
        "echo 'password='x;reboot''",
        "a://b:x;reboot;@c",
        f"{BEGIN}\n{KEY_LINE}\nreboot",
    ],
)
def test_hiding_stops_where_a_command_begins(text):
    assert "reboot" in mask_text(text)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\\n"])
def test_private_keys(line_end):
    key = line_end.join([BEGIN, KEY_LINE, KEY_LINE, "AbC12w==", END])
    assert "MII" not in mask_text(key)
    assert "AbC12" not in mask_text(key)
    assert END in mask_text(key)


def test_masking_preserves_line_numbers():
    assert mask_lines([BEGIN, KEY_LINE, KEY_LINE, END, "x"]) == [BEGIN, MASK, MASK, END, "x"]


def test_text_that_the_history_has_cut_short():
    assert "MII" not in mask_text("\n".join([BEGIN, *[KEY_LINE] * 40])[:1_950] + "…")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("GITHUB_PERSONAL_ACCESS_TOKEN", "abc", True),
        ("PGPASSWORD", "a b;c d", True),
        ("DATABASE_URL", "postgres://a:b@c/d", True),
        ("Authorization", "Bearer abc", True),
        ("ANYTHING", TOKENS[0], True),
        ("BRAVE_KEY", TAIL, True),
        ("DATABASE_URL", "postgres://a@c/d", False),
        ("API_KEY", "${secret:key}", False),
        ("API_KEY", "<your key>", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/anna/key.json", False),
        ("TOKEN_URL", "https://example.com/token", False),
        ("PWD", "/home/anna", False),
        ("USE_AUTH", "true", False),
        ("max_tokens", "100", False),
        ("author", "anna", False),
        ("pageToken", "abc123", False),
    ],
)
def test_looks_secret(name, value, expected):
    assert is_secret_value(name, value) is expected


@given(json_values)
def test_the_original_is_untouched_and_the_flag_is_true(value):
    original = copy.deepcopy(value)
    masked, hid = mask_value(value)
    assert value == original
    assert hid == (masked != value)
    assert TAIL not in repr(masked)
    assert not isinstance(value, dict | list) or len(masked) == len(value)


@pytest.mark.parametrize(
    "piece",
    ["sk-", "eyJ", "a://b:", "token=", "password '", BEGIN + "\n", "identified by ", " ", "://?key=a", "://a/webhook/"],
)
def test_repetitive_text_is_handled(piece):
    assert mask_text(piece * 20_000 + " the end").endswith("the end")


def test_endless_nesting_is_refused():
    value = []
    for _ in range(5_000):
        value = [value]
    with pytest.raises(DoorlatchError, match="nested"):
        mask_value(value)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://hooks.example/in/Zq81LmAbCdEf0123456789", "https://hooks.example/in/[hidden]"),
        ("https://hooks.example/in?auth=Zq81LmAbCd&format=json", "https://hooks.example/in?auth=[hidden]&format=json"),
        (
            "https://x.webhook.example/webhookb2/3f2b8c1e-9d4a-4e6b-8a7c-5d1e2f3a4b5c/IncomingWebhook/" + "a1" * 16,
            "https://x.webhook.example/webhookb2/[hidden]/IncomingWebhook/[hidden]",
        ),
        ("https://docs.example/webhooks/getting-started-with-webhooks", None),
    ],
)
def test_the_generated_parts_of_any_webhook_url_are_hidden(url, expected):
    assert mask_text(url) == (expected or url)
