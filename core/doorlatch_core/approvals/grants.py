"""Approval of one tool on one connection for a stated time, and for one directory or file if it has paths."""

import os
from typing import Literal, NamedTuple

from cachetools import LRUCache, cached
from msgspec import Struct

from doorlatch_core.approvals.request import ApprovalRequest
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.base.i18n import _
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.policy.paths.resolver import (
    PathContext,
    collect_strings,
    is_inside,
    is_path_argument,
    is_possible_path_key,
)
from doorlatch_core.policy.paths.sensitive import can_reach_sensitive_path, contains_home

GrantDuration = Literal["15 minutes", "until the app closes"]
TIMED_GRANT_SECONDS = 15 * 60


class PathScope(NamedTuple):
    """The directory or single file that a grant covers."""

    path: str
    is_single_file: bool

    def contains(self, path: str) -> bool:
        return path == self.path if self.is_single_file else is_inside(path, self.path)


class Grant(Struct, frozen=True):
    """A standing approval for later calls of one tool on one connection."""

    id: int  # the id of the approved call
    connection: str
    app: str
    server: str
    tool: str
    tool_launch_digest: str
    path_scope: PathScope | None
    scope: str  # display text
    granted_at: float
    expires_at: float | None
    path_keys: frozenset[str] = frozenset()  # the arguments that were paths in the approved call

    def is_current(self, now: float) -> bool:
        # Setting the clock back must not extend a grant.
        return self.expires_at is None or self.granted_at <= now < self.expires_at

    def covers(self, request: ApprovalRequest, now: float) -> bool:
        if not (request.policy_decision.grantable and request.connection == self.connection and self.is_current(now)):
            return False
        if self.tool_launch_digest != _digest_tool_and_launch(request):
            return False
        if self.path_scope is None:
            is_within = not request.paths
        else:
            is_within = bool(request.paths) and all(map(self.path_scope.contains, request.paths))
            is_within = is_within and _has_only_known_paths(request, self.path_keys)
        return is_within and not _is_sensitive(request)


class _OfferedScope(NamedTuple):
    is_grantable: bool
    path_scope: PathScope | None = None


def can_grant(request: ApprovalRequest) -> bool:
    if not request.policy_decision.grantable or request.replay_of is not None:
        return False
    if request.paths and not _has_only_known_paths(request, frozenset()):
        return False
    return _find_offered_scope(request).is_grantable


def format_scope(request: ApprovalRequest) -> str:
    tool = sanitize_line(" ".join(split_words(request.tool["name"])), 64)
    scope = _find_offered_scope(request).path_scope
    if scope is None:
        return _("“{tool}” on {server}").format(tool=tool, server=sanitize_line(request.server))
    if scope.is_single_file:
        return _("“{tool}” on the single file {file}").format(tool=tool, file=sanitize_line(scope.path))
    return _("“{tool}” inside {folder}").format(tool=tool, folder=sanitize_line(scope.path))


# Cached for each request: every redraw asks for it, and the grant must have the scope that the card showed.
@cached(LRUCache(4096), key=lambda request: (request.connection, request.id, request.paths))
def _find_offered_scope(request: ApprovalRequest) -> _OfferedScope:
    scope = _find_path_scope(request)
    if request.paths and scope is None:
        return _OfferedScope(False)
    return _OfferedScope(not _is_sensitive(request), scope)


def _find_path_scope(request: ApprovalRequest) -> PathScope | None:
    """Return the narrowest directory that holds `request.paths`, or their one file if that contains a home."""
    try:
        directory = os.path.commonpath(
            [path if os.path.isdir(path) else os.path.dirname(path) for path in request.paths]
        )
    except ValueError:
        return None
    if os.path.dirname(directory) == directory:
        return None
    if not contains_home(directory, request.origin.env):
        return PathScope(directory, is_single_file=False)
    is_single_file = len(request.paths) == 1 and request.paths[0] != directory
    return PathScope(request.paths[0], is_single_file=True) if is_single_file else None


def _is_sensitive(request: ApprovalRequest) -> bool:
    path_context = PathContext([request.origin.cwd], request.origin.env)
    return can_reach_sensitive_path(request.tool["name"], request.arguments, path_context, request.paths)


def create_grant(request: ApprovalRequest, duration: GrantDuration, now: float) -> Grant:
    return Grant(
        id=request.id,
        connection=request.connection,
        app=request.app,
        server=request.server,
        tool=request.tool["name"],
        tool_launch_digest=_digest_tool_and_launch(request),
        path_scope=_find_offered_scope(request).path_scope,
        scope=format_scope(request),
        granted_at=now,
        expires_at=now + TIMED_GRANT_SECONDS if duration == "15 minutes" else None,
        path_keys=frozenset(
            key
            for key, texts in collect_strings(request.arguments).items()
            if any(is_path_argument(key, text) for text in texts)
        ),
    )


def _has_only_known_paths(request: ApprovalRequest, path_keys: frozenset[str]) -> bool:
    """A relative path under a key such as `target` is not among `request.paths`."""
    return all(
        is_path_argument(key, text)
        for key, texts in collect_strings(request.arguments).items()
        if key in path_keys or is_possible_path_key(key)
        for text in texts
    )


def _digest_tool_and_launch(request: ApprovalRequest) -> str:
    return compute_digest([request.server, request.launch_digest, request.tool])
