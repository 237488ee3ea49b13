"""Bearer tokens, which define what an agent may do. Only their hashes are stored, and no tool creates or lists them."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from doorlatch_consent import audit_log, clock, lookup
from doorlatch_consent.constants import ENVIRONMENTS, SCOPES, Environment
from doorlatch_consent.store.models import AccessToken, Site
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import SettingsError


@dataclass(frozen=True)
class TokenPermissions:
    """The scopes that a token grants, and the site and environment to which it is restricted."""

    name: str
    scopes: frozenset[str]
    site_id: str | None
    environment: Environment | None

    def covers_environment(self, environment: Environment) -> bool:
        return self.environment in (None, environment)


def create_token(
    session: Session,
    author: audit_log.ChangeAuthor,
    name: str,
    scopes: Sequence[str],
    site: str | None = None,
    environment: Environment | None = None,
) -> str:
    name = name.strip()
    if not name or sanitize_line(name, 100) != name:
        raise SettingsError("Give the token a name of 1 to 100 ordinary characters, such as “Claude”.")
    if not scopes or not set(scopes) <= set(SCOPES):
        raise SettingsError(f"Give the token one or more of these scopes: {', '.join(SCOPES)}.")
    if environment not in (None, *ENVIRONMENTS):
        raise SettingsError("A token's environment is preview or production.")
    site_id = None
    if site is not None:
        sites = session.scalars(select(Site)).all()
        site_id = lookup.find_row("site", lookup.normalize_site_reference(site, sites), sites, lookup.get_site_names).id
    secret = f"dlc_{secrets.token_urlsafe(32)}"
    ordered = [scope for scope in SCOPES if scope in scopes]
    session.add(
        AccessToken(name=name, digest=_hash_token(secret), scopes=ordered, site_id=site_id, environment=environment)
    )
    audit_log.record_change(
        session, author, site_id, "create_token", f"Create the token “{name}” for {', '.join(ordered)}."
    )
    return secret


def revoke_token(session: Session, author: audit_log.ChangeAuthor, reference: str) -> str:
    active = session.scalars(
        select(AccessToken).where(AccessToken.revoked_at.is_(None)).order_by(AccessToken.created_at)
    )
    token = lookup.find_row("active token", reference, active, lambda token: [token.name])
    token.revoked_at = clock.now()
    audit_log.record_change(session, author, token.site_id, "revoke_token", f"Revoke the token “{token.name}”.")
    return token.name


def get_permissions(session: Session, secret: str) -> TokenPermissions | None:
    token = session.scalar(
        select(AccessToken).where(AccessToken.digest == _hash_token(secret.strip()), AccessToken.revoked_at.is_(None))
    )
    return TokenPermissions(token.name, frozenset(token.scopes), token.site_id, token.environment) if token else None


def _hash_token(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
