import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.app_registry import BRACED
from doorlatch_core.app_setup.shim_entry import restore_original_launch
from doorlatch_core.app_setup.template import LaunchTemplate
from doorlatch_core.secrets.token_detection import find_tokens
from tests.support.apps import TOKEN

PEM = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n" * 3 + "-----END"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("API_KEY", "abc123", ["abc123"]),
        ("ANYTHING", TOKEN, [TOKEN]),
        ("PASSWORD", "two words; a=b", ["two words; a=b"]),
        ("PRIVATE_KEY", PEM, [PEM]),
        ("Authorization", "Bearer opaque", ["opaque"]),
        ("X-Api-Key", "k-1", ["k-1"]),
        ("--token", "hunter2", ["hunter2"]),
        ("", "--api-key=hunter2", ["hunter2"]),
        ("-e", "DB_PASSWORD=p w;x", ["p w;x"]),
        ("-e", "DB_PASSWORD=hunter2", ["hunter2"]),
        ("--header", "Authorization: Bearer opaque", ["opaque"]),
        ("HEADERS", '{"Authorization": "Bearer opaque", "Version": "2022-06-28"}', ["opaque"]),
        ("-c", f"cd /srv && GITHUB_TOKEN={TOKEN} npx server --port 3", [TOKEN]),
        ("", "postgresql://app:p@ss@db/shop", ["postgresql://app:p@ss@db/shop"]),
        ("URI", "redis://:hunter2@db:6379", ["redis://:hunter2@db:6379"]),
        ("", "https://me:hunter2@example.com/mcp", ["hunter2"]),
        ("", "https://example.com:8443/mcp?user=a@b.c&api_key=hunter2&x=1", ["hunter2"]),
        ("", "https://example.com/api/mcp/s/ZjQ4YTk3NzEtMmM0Yy00ZDc1/mcp", ["ZjQ4YTk3NzEtMmM0Yy00ZDc1"]),
        ("CONNECTION", "Server=db;User Id=sa;Password=hunter2;", ["hunter2"]),
        ("ACME", "f81d4fae7dec11d0a76500a0c91e6bf6", ["f81d4fae7dec11d0a76500a0c91e6bf6"]),
        ("ACME", "correct-horse-battery", ["correct-horse-battery"]),
        ("ACME", "wxyz abcd efgh ijkl", ["wxyz abcd efgh ijkl"]),
        ("ACME", "Tr0ub4dor&3", ["Tr0ub4dor&3"]),
        ("ACME_SESSION_ID", "9c1e77d0aa", ["9c1e77d0aa"]),
        ("", 'API_KEY="hunter2"', ["hunter2"]),
        ("DB_PW", "hunter2", ["hunter2"]),
        ("X-Acme", "Bot Zq8Lm2Xv5Tn9", ["Zq8Lm2Xv5Tn9"]),
        ("", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6", ["f81d4fae-7dec-11d0-a765-00a0c91e6bf6"]),
        ("-k", "Zq8Lm2Xv5Tn9", ["Zq8Lm2Xv5Tn9"]),
        ("", "--acme=Zq8Lm2Xv5Tn9", ["Zq8Lm2Xv5Tn9"]),
        ("-e", "ACME=plainlowercasevalue", ["plainlowercasevalue"]),
        ("-c", "/opt/acme/serve Zq8Lm2Xv5Tn9 --port 3", ["Zq8Lm2Xv5Tn9"]),
        ("--config", '{"acme": "Zq8Lm2Xv5Tn9", "teamId": "Bk3Rw7Yc1Hd4"}', ["Zq8Lm2Xv5Tn9"]),
        ("RPC_URL", "https://example.com/v2/Zq8Lm2Xv5Tn9Bk3R?k=Yc1Hd4Fs6Jp0", ["Zq8Lm2Xv5Tn9Bk3R", "Yc1Hd4Fs6Jp0"]),
        ("API_KEYS", "9f8e7d6c5b4a3928,0f8e7d6c5b4a3927", ["9f8e7d6c5b4a3928,0f8e7d6c5b4a3927"]),
        ("MYSQL_URL", "app:hunter2@tcp(db:3306)/shop", ["app:hunter2@tcp(db:3306)/shop"]),
        ("", "scott/hunter2@db:1521/shop", ["scott/hunter2@db:1521/shop"]),
        ("HTTPS_PROXY", "me:hunter2@proxy.example.com", ["me:hunter2@proxy.example.com"]),
        ("DB_PASSWORD", "/x8Kq2mZp4", ["/x8Kq2mZp4"]),
        ("DB_PASSWORD", "/run/secrets/db", []),
        ("", "npm:some-server@1.2.3", []),
        ("--rm", "server:v2@sha256:381d4fae7dec11d0a76500a0c91e6bf6", []),
        ("GIT_URL", "git@example.com:acme/shop.git", []),
        ("AZURE_TENANT_ID", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6", []),
        ("SLACK_CHANNEL_IDS", "C01234567, C76543210", []),
        ("--project-ref", "xkqjzvbwpfmtabcdefgh", []),
        ("PGHOST", "db-7f3a9c21e4", []),
        ("ACME", "chocolate", []),
        ("ACME", "eu-west-1", []),
        ("ACME", "repos,issues,pull_requests", []),
        ("ACME", "db.example.com:5432", []),
        ("NODE_OPTIONS", "--max-old-space-size=4096", []),
        ("", "/Users/me/My Files/7f3a9c21e4d8", []),
        ("-y", "mcp-neo4j-cypher@0.2.1", []),
        ("--rm", "ghcr.io/acme/server@sha256:f81d4fae7dec11d0a76500a0c91e6bf6", []),
        ("", "npm:some-long-package-name", []),
        ("", "postgresql://localhost:5432/shop", []),
        ("", "@modelcontextprotocol/server-filesystem@2025.1.14", []),
        ("-e", "GITHUB_PERSONAL_ACCESS_TOKEN", []),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/me/key.json", []),
        ("MAX_TOKENS", "4096", []),
        ("TOKEN_URL", "https://example.com/token", []),
        ("--header", "Authorization:${AUTH_HEADER}", []),
        ("", "C:\\My Files\\a&b", []),
        ("", r"C:\Users\Anna\Documents", []),
        ("", r"--dir=d:\work\a8f3k2j9x7q1m5z0", []),
        ("PATH", r"C:\Windows\System32;C:\Program Files\nodejs", []),
        ("-Command", r"node C:\Users\Anna\server --root D:\Projects\shop", []),
        ("-Command", r"node C:\Users\Anna\server --token hunter2hunter", ["hunter2hunter"]),
        ("API_KEY", "", []),
    ],
)
def test_tokens_are_found_and_settings_are_not(name, text, expected):
    assert [text[token.start : token.end] for token in find_tokens(name, text)] == expected


pieces = [
    "--token",
    "=",
    " ",
    TOKEN,
    "${env:X}",
    "https://u:",
    "pw",
    "@h/mcp",
    "?key=",
    '"',
    "Bearer ",
    "PASSWORD",
    ";",
]
texts = st.lists(st.sampled_from(pieces), max_size=6).map("".join)


@given(st.lists(texts, max_size=3), st.dictionaries(st.sampled_from(["A", "API_KEY"]), texts), st.booleans())
def test_a_template_filled_again_is_the_original(args, env, has_keyring):
    launch, stored = {"command": "x", "args": args, "env": env}, {}

    def store(label, value):
        stored[f"s{len(stored)}"] = value
        return f"s{len(stored) - 1}"

    template = LaunchTemplate(launch, BRACED, store if has_keyring else None)
    assert "${env:X}" not in repr(template.launch) + repr(stored)
    assert restore_original_launch(template.launch, {"env": template.variables}, stored.get) == launch
