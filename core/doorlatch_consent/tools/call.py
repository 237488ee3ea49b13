"""The context that a tool's function receives, and the types that it returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta
from sqlalchemy import select
from sqlalchemy.orm import Session

from doorlatch_consent import audit_log, lookup
from doorlatch_consent.banner.screenshot import ScreenshotRequest
from doorlatch_consent.constants import Environment
from doorlatch_consent.scans import issues
from doorlatch_consent.store.models import Site
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_consent.tokens import TokenPermissions
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError

ToolResult = dict[str, Any]
Reference = Annotated[str, Meta(min_length=1, max_length=500, description="An id or a name.")]
SiteReference = Annotated[
    str,
    Meta(min_length=1, max_length=500, description="An id, domain or name. Not needed if the token sees one site."),
]
Limit = Annotated[int, Meta(ge=1, le=200)]
Offset = Annotated[int, Meta(ge=0, le=10**9)]
WaitSeconds = Annotated[
    int, Meta(ge=0, le=300, description="How long to wait for the result. The work goes on regardless.")
]


@dataclass
class WorkspaceChange:
    """The result of a write tool.

    The function always makes its change; the runner rolls it back unless it was confirmed.

    `summary`, `before`, `after` and `details` form the preview, so they contain no time and no random value.
    """

    summary: str
    before: ToolResult
    after: ToolResult
    details: ToolResult = field(default_factory=dict)
    outcome: ToolResult = field(default_factory=dict)  # only for a confirmed call
    screenshot_request: ScreenshotRequest | None = None
    side_effect: Callable[[], None] | None = None  # what a rollback could not undo


@dataclass
class DeferredResult:
    """The result of a call that started a job. `finish` runs after the commit, and may block."""

    finish: Callable[[ProgressReporter], ToolResult]


# Takes the work done, the work planned and a message. Raises if the client has stopped waiting.
ProgressReporter = Callable[[int, int, str], None]


@dataclass
class ToolContext:
    """The transaction, permissions and author of one tool call."""

    workspace: ConsentWorkspace
    session: Session
    permissions: TokenPermissions
    author: audit_log.ChangeAuthor
    is_confirmed: bool = False
    is_read_only: bool = True
    site_id: str | None = None  # the site of this call's audit log entry
    matched: list[ToolResult] = field(default_factory=list)

    def find_row[Row: Any](
        self, row_kind: str, reference: str, rows: Iterable[Row], get_names: lookup.NameGetter[Row]
    ) -> Row:
        return self._record_match(
            row_kind, lookup.find_row(row_kind, reference, rows, get_names, allow_partial=self.is_read_only), get_names
        )

    def find_numbered_row[Row: Any](self, row_kind: str, reference: str | int, rows: Iterable[Row]) -> Row:
        """Takes an id, 3, "3", "v3" or "version 3", and never a part of one: 1 is not 12."""

        def get_names(row: Row) -> list[str]:
            return [f"{row_kind} {row.number}", str(row.number), f"{row_kind[0]}{row.number}"]

        return self._record_match(row_kind, lookup.find_row(row_kind, str(reference), rows, get_names), get_names)

    def _record_match[Row: Any](self, row_kind: str, row: Row, get_names: lookup.NameGetter[Row]) -> Row:
        match = {"kind": row_kind, "id": row.id, "name": sanitize_line(get_names(row)[0], 200)}
        self.matched += [] if match in self.matched else [match]
        return row

    def list_sites(self) -> list[Site]:
        visible = (site for site in self.session.scalars(select(Site)) if self.permissions.site_id in (None, site.id))
        return sorted(visible, key=lambda site: site.domain)

    def resolve_site(self, reference: str | None) -> Site:
        sites = self.list_sites()
        if not sites:
            raise DoorlatchError("There are no sites yet. Add one with create_site.")
        if reference is None and len(sites) > 1:
            raise DoorlatchError(f"Say which site: {lookup.format_candidates(sites, lookup.get_site_names)}.")
        site = self.find_row(
            "site", lookup.normalize_site_reference(reference or sites[0].id, sites), sites, lookup.get_site_names
        )
        self.site_id = site.id
        return site

    def resolve_site_ids(self, reference: str | None) -> list[str]:
        """The site that is named, or else all that the token sees."""
        return [site.id for site in ([self.resolve_site(reference)] if reference else self.list_sites())]

    def resolve_environment(self, requested: Environment | None, default: Environment) -> Environment:
        allowed = self.permissions.environment
        if requested and not self.permissions.covers_environment(requested):
            raise DoorlatchError(f"This token is limited to {allowed}. Ask the owner for one that covers {requested}.")
        return requested or allowed or default

    def require_any_scope(self, *scopes: str) -> None:

        if scopes and self.permissions.scopes.isdisjoint(scopes):
            raise DoorlatchError(
                f"The token “{self.permissions.name}” lacks the scope {' or '.join(scopes)}. "
                "Ask the owner for a token that has it."
            )

    def add_row[Row](self, row: Row) -> Row:
        self.session.add(row)
        self.session.flush()
        return row

    def update_issues(self, site: Site) -> None:
        """Call this after a change that affects issues. A preview shows no issues, so it is skipped."""
        if self.is_confirmed:
            issues.update_issues(self.session, site)

    def record_change(self, action: str, summary: str, diff: str = "") -> None:
        audit_log.record_change(self.session, self.author, self.site_id, action, summary, diff)


def drop_none_values(**arguments: Any) -> ToolResult:
    return {name: value for name, value in arguments.items() if value is not None}


def assign_fields(row: object, **arguments: Any) -> None:
    """Sets the fields for which an argument was given."""
    for name, value in drop_none_values(**arguments).items():
        setattr(row, name, value)


def pick_fields(row: object, *field_names: str) -> ToolResult:
    return {name: getattr(row, name) for name in field_names}


def paginate_rows(
    name: str, rows: list[Any], describe: Callable[[Any], ToolResult], limit: int, offset: int
) -> ToolResult:
    more = {"next_offset": offset + limit} if offset + limit < len(rows) else {}
    return {name: [describe(row) for row in rows[offset : offset + limit]], "total": len(rows), **more}


def require_unique_name(row_kind: str, name: str, rows: Iterable[Any], excluded_row: object = None) -> None:
    if any(row is not excluded_row and row.name.casefold() == name.casefold() for row in rows):
        raise DoorlatchError(f"The {row_kind} “{name}” exists already. Change that one, or choose another name.")
