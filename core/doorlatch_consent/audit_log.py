"""The audit log of changes to the workspace."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from doorlatch_consent.store.models import AuditLogEntry


@dataclass(frozen=True)
class ChangeAuthor:
    """The interface, token and client through which a change was made. Its fields are columns of AuditLogEntry."""

    via: str
    token_name: str | None = None
    client: str | None = None

    def __str__(self) -> str:
        credentials = f" (token “{self.token_name}”, client “{self.client}”)" if self.token_name else ""
        return f"via {self.via}{credentials}"


def record_change(
    session: Session, author: ChangeAuthor, site_id: str | None, action: str, summary: str, diff: str = ""
) -> None:
    session.add(AuditLogEntry(site_id=site_id, action=action, summary=summary, diff=diff, **vars(author)))
