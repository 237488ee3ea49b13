"""The documents that a client can read about each site."""

import json
from collections.abc import Callable
from typing import NamedTuple

from doorlatch_consent.banner.declaration import render_markdown
from doorlatch_consent.scans import issues
from doorlatch_consent.store.models import Site
from doorlatch_consent.tools import banner
from doorlatch_consent.tools.call import ToolContext, ToolResult
from doorlatch_consent.tools.runner import ToolRunner, mark_untrusted
from doorlatch_core.base.errors import DoorlatchError

REQUIRED_SCOPE = "banner:read"
URI_PREFIX = "consent://sites/"


class SiteResource(NamedTuple):
    """An MCP resource that each site has, with the function that renders it."""

    description: str
    mime_type: str
    read: Callable[[ToolContext, Site], str]


def _encode_json(result: ToolResult) -> str:
    return json.dumps(mark_untrusted(result), ensure_ascii=False, indent=1)


RESOURCES = {
    "config": SiteResource(
        "The draft banner, with its lint.",
        "application/json",
        lambda call, site: _encode_json(banner.get_banner(call, site.id)),
    ),
    "declaration": SiteResource(
        "The cookie declaration as published, or the draft until then.",
        "text/markdown",
        lambda call, site: render_markdown(banner.select_snapshot(call, site, "live")[0]),
    ),
    "issues": SiteResource(
        "Open issues, with their rules.",
        "application/json",
        lambda call, site: _encode_json(
            issues.describe_issues_with_rules(issues.list_open_issues(call.session, site.id))
        ),
    ),
}


def _describe_resource(name: str, title: str) -> ToolResult:
    return {"name": title, "description": RESOURCES[name].description, "mimeType": RESOURCES[name].mime_type}


def _can_read(runner: ToolRunner) -> bool:
    permissions = runner.get_permissions()
    return permissions is not None and REQUIRED_SCOPE in permissions.scopes


def list_templates(runner: ToolRunner) -> list[ToolResult]:
    names = RESOURCES if _can_read(runner) else {}
    return [{"uriTemplate": f"{URI_PREFIX}{{id}}/{name}", **_describe_resource(name, name)} for name in names]


def list_resources(runner: ToolRunner) -> list[ToolResult]:
    if not _can_read(runner):
        return []
    with runner.open_context() as call:
        return [
            {"uri": f"{URI_PREFIX}{site.id}/{name}", **_describe_resource(name, f"{site.domain} {name}")}
            for site in call.list_sites()
            for name in RESOURCES
        ]


def read_resource(runner: ToolRunner, uri: str) -> ToolResult:
    site, _, name = uri.removeprefix(URI_PREFIX).partition("/")
    with runner.open_context() as call:
        call.require_any_scope(REQUIRED_SCOPE)
        if not uri.startswith(URI_PREFIX) or not site or name not in RESOURCES:
            raise DoorlatchError(f"There is no such resource. Use {URI_PREFIX}ID/ and one of: {', '.join(RESOURCES)}.")
        return {
            "uri": uri,
            "mimeType": RESOURCES[name].mime_type,
            "text": RESOURCES[name].read(call, call.resolve_site(site)),
        }
