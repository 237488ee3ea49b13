"""Tools that create and publish versions."""

from typing import Annotated

import msgspec
from msgspec import Meta

from doorlatch_consent import clock
from doorlatch_consent.banner import releases
from doorlatch_consent.banner.lint import lint_snapshot
from doorlatch_consent.banner.screenshot import ScreenshotRequest
from doorlatch_consent.banner.snapshot import build_draft_snapshot, load_snapshot
from doorlatch_consent.constants import ENVIRONMENTS, Environment, Prose
from doorlatch_consent.notifications.events import publish_event
from doorlatch_consent.store.models import BannerRelease, BannerVersion, Site
from doorlatch_consent.tools.banner import list_visible_versions
from doorlatch_consent.tools.call import (
    Limit,
    Offset,
    SiteReference,
    ToolContext,
    ToolResult,
    WorkspaceChange,
    paginate_rows,
    pick_fields,
)
from doorlatch_core.base.errors import DoorlatchError

Note = Annotated[Prose, Meta(description="Why, for the history.")]
VersionReference = Annotated[str | int, Meta(description="A version's number or id.")]


def list_versions(
    call: ToolContext, site: SiteReference | None = None, limit: Limit = 20, offset: Offset = 0
) -> ToolResult:
    """Lists the published versions, the newest first, and where each is live."""
    site_row = call.resolve_site(site)
    live = {
        name: releases.get_live_version(call.session, site_row.id, name)
        for name in ENVIRONMENTS
        if call.permissions.covers_environment(name)
    }

    def describe(version: BannerVersion) -> ToolResult:
        environments = [name for name in live if live[name] is version]
        attributes = pick_fields(version, "id", "number", "note", "author")
        return attributes | {"created_at": clock.format_timestamp(version.created_at), "live_in": environments}

    return paginate_rows("versions", list_visible_versions(call, site_row), describe, limit, offset)


def push_config(
    call: ToolContext,
    site: SiteReference | None = None,
    environment: Environment | None = None,
    note: Note | None = None,
) -> WorkspaceChange:
    """Publishes the draft as a version that never changes: to preview, unless production is named.

    Confirming needs a note. Production needs banner:publish, and a lint with no errors.
    """
    site_row, target = call.resolve_site(site), call.resolve_environment(environment, "preview")
    if target == "production":
        call.require_any_scope("banner:publish")
    if call.is_confirmed and not note:
        raise DoorlatchError("Nothing was published: a confirmed push_config needs a note that says why.")
    draft, versions = build_draft_snapshot(call.session, site_row), releases.list_versions(call.session, site_row.id)
    version = releases.get_live_version(call.session, site_row.id, target)
    if version is None or load_snapshot(version) != draft:
        snapshot, number = msgspec.to_builtins(draft), len(versions) + 1
        version = call.add_row(
            BannerVersion(
                site_id=site_row.id, number=number, snapshot=snapshot, note=note or "", author=str(call.author)
            )
        )
    change = _release_version(call, site_row, version, target, "push", note)
    if not note:
        change.details["needs"] = "A note is needed to confirm."
    return change


def promote_version(
    call: ToolContext,
    site: SiteReference | None = None,
    version: VersionReference | None = None,
    note: Note | None = None,
) -> WorkspaceChange:
    """Publishes to production the version that is in preview, or one that was."""
    site_row, target = call.resolve_site(site), call.resolve_environment("production", "production")
    selected_version = releases.get_live_version(call.session, site_row.id, "preview")
    if selected_version is None:
        raise DoorlatchError("Only a version that has been in preview can be promoted. Use push_config first.")
    if version is not None:
        # What is in preview now is waiting for production, so a token that is limited to production may name it.
        previewed = (
            releases.list_versions(call.session, site_row.id, "preview")
            if call.permissions.covers_environment("preview")
            else [selected_version]
        )
        selected_version = _find_eligible_version(call, version, previewed, "has been in preview")
    return _release_version(call, site_row, selected_version, target, "promote", note)


def rollback_version(
    call: ToolContext,
    site: SiteReference | None = None,
    version: VersionReference | None = None,
    environment: Environment | None = None,
    note: Note | None = None,
) -> WorkspaceChange:
    """Puts back a version that was live before: by default the previous one, in production. The draft is untouched."""
    site_row, target = call.resolve_site(site), call.resolve_environment(environment, "production")
    if version is None:
        version = releases.get_previous_version_number(call.session, site_row.id, target)
    if version is None:
        raise DoorlatchError(f"There is no earlier version of {target} to go back to. list_versions shows them.")
    selected_version = _find_eligible_version(
        call, version, releases.list_versions(call.session, site_row.id, target), f"has been live in {target}"
    )
    return _release_version(call, site_row, selected_version, target, "rollback", note)


def _find_eligible_version(
    call: ToolContext, reference: str | int, versions: list[BannerVersion], condition: str
) -> BannerVersion:
    try:
        return call.find_numbered_row("version", reference, versions)
    except DoorlatchError as error:
        raise DoorlatchError(f"This takes only a version that {condition}. {error}") from None


def _release_version(
    call: ToolContext, site: Site, version: BannerVersion, environment: Environment, action: str, note: str | None
) -> WorkspaceChange:
    live, snapshot = releases.get_live_version(call.session, site.id, environment), load_snapshot(version)
    report = lint_snapshot(snapshot, site.regimes)
    verb = "Go back to" if action == "rollback" else "Publish"
    audience = "for all its visitors" if environment == "production" else "as a preview, which visitors do not see"
    summary = f"{verb} version {version.number} of the cookie banner of {site.domain}, {audience}."
    is_blocked = environment == "production" and bool(report["errors"])
    if is_blocked:
        summary = f"The banner of {site.domain} cannot be published to visitors until its errors are fixed."
        if call.is_confirmed:
            raise DoorlatchError(" ".join([summary, *(error["message"] for error in report["errors"])]))
    before = (
        {f"live in {environment}": f"version {live.number}", **load_snapshot(live).to_diffable_dict()} if live else {}
    )
    after = {f"live in {environment}": f"version {version.number}", **snapshot.to_diffable_dict()}
    if version is not live:
        after["note"] = note
        call.add_row(
            BannerRelease(site_id=site.id, environment=environment, version_id=version.id, action=action, note=note)
        )
        call.update_issues(site)
        publish_event(
            call.session, site, "banner.published", environment=environment, version=version.number, action=action
        )
    install = releases.build_install_instructions(call.workspace, site.id, environment)
    return WorkspaceChange(
        summary,
        before,
        after,
        details={"environment": environment, "blocked": is_blocked, "lint": report},
        outcome={"version": pick_fields(version, "id", "number"), "install": install},
        screenshot_request=ScreenshotRequest(snapshot),
        side_effect=lambda: releases.write_files(call.workspace, version, environment),
    )
