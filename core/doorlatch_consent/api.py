"""The workspace's interface for the GUI, the daemon and the command line.

Every function blocks, and may raise DoorlatchError.

Until a workspace exists, the read-only functions neither create one nor import SQLAlchemy.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from doorlatch_consent.constants import Environment
from doorlatch_consent.operator_settings import is_workspace_created, load_settings
from doorlatch_consent.views import AuditLogView, SiteStatus, TokenView
from doorlatch_core.base.errors import SettingsError

if TYPE_CHECKING:
    from sqlalchemy import Select

    from doorlatch_consent.store.workspace import ConsentWorkspace
    from doorlatch_consent.trackers.rows import TrackerTable


def has_workspace() -> bool:
    return is_workspace_created(load_settings())


@contextmanager
def open_workspace() -> Iterator[ConsentWorkspace]:
    from doorlatch_consent.store.workspace import ConsentWorkspace

    with closing(ConsentWorkspace(load_settings())) as workspace:
        yield workspace


def run_due_jobs() -> float | None:
    """Run every due job to completion, which can take minutes. Return the seconds until the next is due, or None.

    Another process can queue a job or create the workspace at any time, so call this at least once a minute.
    """
    if not has_workspace():
        return None
    from doorlatch_consent.worker.job_worker import JobWorker

    with open_workspace() as workspace:
        return JobWorker(workspace).run_until_idle()


def list_sites() -> list[SiteStatus]:
    if not has_workspace():
        return []
    from sqlalchemy import select

    from doorlatch_consent.status import get_site_status
    from doorlatch_consent.store.models import Site

    with open_workspace() as workspace, workspace.begin_read() as session:
        return [get_site_status(session, site) for site in session.scalars(select(Site).order_by(Site.domain)).all()]


def read_audit_log(limit: int = 200, *, site_id: str | None = None, before_id: int | None = None) -> list[AuditLogView]:
    """The newest first."""
    if not has_workspace():
        return []
    from sqlalchemy import select

    from doorlatch_consent.store.models import AuditLogEntry, Site

    query = select(AuditLogEntry.__table__, Site.domain.label("site")).outerjoin(Site)
    query = query.where(AuditLogEntry.site_id == site_id) if site_id else query
    query = query.where(AuditLogEntry.id < before_id) if before_id else query
    return _query_views(query.order_by(AuditLogEntry.id.desc()).limit(limit), AuditLogView)


def list_tokens() -> list[TokenView]:
    """Revoked tokens are included."""
    if not has_workspace():
        return []
    from sqlalchemy import select

    from doorlatch_consent.store.models import AccessToken, Site

    query = select(AccessToken.__table__, Site.domain.label("site")).outerjoin(Site)
    return _query_views(query.order_by(AccessToken.created_at), TokenView)


def create_token(
    name: str,
    scopes: Sequence[str],
    site: str | None = None,
    environment: Environment | None = None,
    *,
    via: str = "the window",
) -> str:
    """Return the token, which cannot be read again. `constants.SCOPES` has the display text of each scope."""
    from doorlatch_consent import audit_log, tokens

    with open_workspace() as workspace, workspace.begin_write() as session:
        return tokens.create_token(session, audit_log.ChangeAuthor(via), name, scopes, site, environment)


def revoke_token(id_or_name: str, *, via: str = "the window") -> str:
    """Returns the token's name."""
    from doorlatch_consent import audit_log, tokens

    with open_workspace() as workspace, workspace.begin_write() as session:
        return tokens.revoke_token(session, audit_log.ChangeAuthor(via), id_or_name)


def store_password(variable: str, password: str, *, via: str) -> None:
    from doorlatch_consent import audit_log
    from doorlatch_consent.store import vault

    # A misspelt name would be stored and never read.
    if variable not in (known_variables := load_settings().password_variables):
        choices = (
            f"Use one of: {', '.join(known_variables)}."
            if known_variables
            else "Add [smtp] or an S3 destination to them first."
        )
        raise SettingsError(f"The consent settings name no such password. {choices}")
    if not password:
        raise SettingsError("No password was given. Type it, or pipe it in.")
    with open_workspace() as workspace, workspace.begin_write() as session:
        vault.store_password(session, variable, password)
        audit_log.record_change(
            session, audit_log.ChangeAuthor(via), None, "store_password", f"Store the password {variable}."
        )


def erase_secrets(*, via: str) -> list[str]:
    """Returns the names of the webhooks and alert channels that this turns off."""
    from doorlatch_consent import audit_log
    from doorlatch_consent.store import vault

    with open_workspace() as workspace:
        with workspace.begin_write() as session:
            audit_log.record_change(
                session, audit_log.ChangeAuthor(via), None, "erase_secrets", "Erase every stored secret."
            )
            disabled_names = vault.erase_secrets(session)
        with workspace.begin_write() as session:
            vault.delete_unused_key(session)
    return disabled_names


def replace_tracker_table(table: TrackerTable, *, via: str) -> None:
    from sqlalchemy import select

    from doorlatch_consent import audit_log
    from doorlatch_consent.scans import issues
    from doorlatch_consent.store.models import Site
    from doorlatch_consent.trackers import open_database

    with open_workspace() as workspace, workspace.begin_write() as session:
        open_database.save_table(session, table)
        for site in session.scalars(select(Site)).all():
            issues.update_issues(session, site)
        summary = f"Update the table of trackers from the {table.source}."
        audit_log.record_change(session, audit_log.ChangeAuthor(via), None, "update_trackers", summary)


def _query_views[Line](query: Select[*tuple[Any, ...]], result_type: type[Line]) -> list[Line]:
    with open_workspace() as workspace, workspace.begin_read() as session:
        return [msgspec.convert(row, result_type, from_attributes=True) for row in session.execute(query)]
