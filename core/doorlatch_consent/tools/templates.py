"""Tools about templates: a banner's appearance and texts, for reuse on another site."""

import tomllib

import msgspec
from sqlalchemy import select

from doorlatch_consent.banner.config import read_config
from doorlatch_consent.constants import Name, Prose
from doorlatch_consent.store.operations import BannerTemplate
from doorlatch_consent.tools.banner import replace_draft
from doorlatch_consent.tools.call import (
    Reference,
    SiteReference,
    ToolContext,
    ToolResult,
    WorkspaceChange,
    assign_fields,
    pick_fields,
)
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_resources import RESOURCES

_BUILT_IN_ID_PREFIX = "built_in_"
_SITE_SPECIFIC_KEYS = ("privacy_url", "opt_out_url")


def list_templates(call: ToolContext) -> ToolResult:
    """Lists the built-in and saved banner templates."""
    return {"templates": [_summarize_template(row) for row in _list_visible_templates(call)]}


def get_template(call: ToolContext, template: Reference) -> ToolResult:
    """Shows a template's settings."""
    row = _find_template(call, template)
    return {"template": _summarize_template(row) | {"config": _drop_site_specific_keys(row.config)}}


def apply_template(call: ToolContext, template: Reference, site: SiteReference | None = None) -> WorkspaceChange:
    """Replaces the draft banner with a template. The site keeps its own links and its declaration."""
    row, site_row = _find_template(call, template), call.resolve_site(site)
    config = read_config(row.config | {name: site_row.draft[name] for name in _SITE_SPECIFIC_KEYS})
    return replace_draft(
        call, site_row, config, f"Replace the draft banner of {site_row.domain} with the template “{row.name}”."
    )


def save_template(
    call: ToolContext, name: Name, site: SiteReference | None = None, description: Prose | None = None
) -> WorkspaceChange:
    """Saves a site's draft banner as a template, replacing a saved one of that name."""
    site_row = call.resolve_site(site)
    row = next((row for row in _list_visible_templates(call) if row.name.casefold() == name.casefold()), None)
    before = _get_settings(_require_writable(call, row)) if row else {}
    row = row or call.add_row(BannerTemplate(site_id=call.permissions.site_id, name=name, config={}))
    assign_fields(row, config=_drop_site_specific_keys(site_row.draft), description=description)
    summary = f"Save the draft banner of {site_row.domain} {'over' if before else 'as'} the template “{row.name}”."
    return WorkspaceChange(summary, before, _get_settings(row), outcome={"template": pick_fields(row, "id", "name")})


def delete_template(call: ToolContext, template: Reference) -> WorkspaceChange:
    """Deletes a saved template. Banners that were made from it do not change."""
    row = _require_writable(call, _find_template(call, template))
    call.session.delete(row)
    return WorkspaceChange(f"Delete the banner template “{row.name}”.", _get_settings(row), {})


def _list_visible_templates(call: ToolContext) -> list[BannerTemplate]:
    shipped = tomllib.loads((RESOURCES / "consent" / "templates.toml").read_text(encoding="utf-8"))
    saved = call.session.scalars(select(BannerTemplate).order_by(BannerTemplate.name, BannerTemplate.id))
    return [
        *(BannerTemplate(id=_BUILT_IN_ID_PREFIX + key, **template) for key, template in shipped.items()),
        *(row for row in saved if call.permissions.site_id is None or row.site_id in (None, call.permissions.site_id)),
    ]


def _find_template(call: ToolContext, reference: str) -> BannerTemplate:
    return call.find_row("template", reference, _list_visible_templates(call), lambda row: [row.name])


def _require_writable(call: ToolContext, row: BannerTemplate) -> BannerTemplate:
    if row.id.startswith(_BUILT_IN_ID_PREFIX):
        raise DoorlatchError(f"“{row.name}” is built in, and cannot be changed. Save yours under another name.")
    if call.permissions.site_id not in (None, row.site_id):
        raise DoorlatchError(f"Every site shares “{row.name}”, and this token is limited to one. Use another name.")
    return row


def _drop_site_specific_keys(stored: ToolResult) -> ToolResult:
    return {
        name: value
        for name, value in msgspec.to_builtins(read_config(stored)).items()
        if name not in _SITE_SPECIFIC_KEYS
    }


def _summarize_template(row: BannerTemplate) -> ToolResult:
    return pick_fields(row, "id", "name", "description") | {"built_in": row.id.startswith(_BUILT_IN_ID_PREFIX)}


def _get_settings(row: BannerTemplate) -> ToolResult:
    return pick_fields(row, "name", "description") | {"banner": _drop_site_specific_keys(row.config)}
