"""The consent workspace, as commit a378098 wrote it, opened by the current code."""

import pytest
from sqlalchemy import select

from doorlatch_consent import api
from doorlatch_consent.store import vault
from doorlatch_consent.store.models import ConsentModel
from doorlatch_consent.store.operations import NotificationEndpoint
from doorlatch_consent.tools.runner import ToolRunner
from tests.support.released_formats import assert_preserved, install_fixture


@pytest.mark.parametrize("has_keyring", [False, True])
def test_every_row_token_and_secret_is_preserved(has_keyring, request):
    if has_keyring:
        request.getfixturevalue("keyring")
    expected = install_fixture("consent")
    with api.open_workspace() as workspace:
        assert workspace.settings.allow_private == ["127.0.0.1"]
        assert_preserved(
            workspace.settings.smtp, {"host": "localhost", "sender": "alerts@shop.example", "username": "alerts"}
        )
        with workspace.begin_read() as session:
            for name, rows in expected["tables"].items():
                stored_rows = session.execute(select(ConsentModel.metadata.tables[name])).mappings()
                assert_preserved([{str(column): value for column, value in row.items()} for row in stored_rows], rows)
            webhook = session.scalars(select(NotificationEndpoint)).one()
            assert vault.get_password(session, "DOORLATCH_CONSENT_SMTP_PASSWORD") == expected["mail_password"]
            assert vault.decrypt_secret(session, webhook.encrypted_url) == expected["webhook_url"]
            assert vault.decrypt_secret(session, webhook.encrypted_secret) == expected["webhook_secret"]
        result = (
            ToolRunner(workspace, expected["token"], "test client")
            .run_tool("list_webhooks", {}, with_screenshot=False)
            .result
        )
        assert [webhook["name"] for webhook in result["webhooks"]] == ["Deploys"]
