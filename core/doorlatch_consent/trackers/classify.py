"""Finds the table row that matches a tracker. A tracker without one is unclassified; there is no heuristic."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy.orm import Session

from doorlatch_consent.banner.snapshot import DeclaredTracker, list_declared_trackers
from doorlatch_consent.constants import Category, TrackerKind
from doorlatch_consent.hosts import get_registrable_domain
from doorlatch_consent.lookup import get_site_hosts
from doorlatch_consent.store.models import Site
from doorlatch_consent.trackers import open_database
from doorlatch_consent.trackers.rows import TrackerRow, TrackerTable, load_built_in_table

OWNER_SOURCE = "The site owner's own classification"


@dataclass(frozen=True)
class TrackerClassification:
    """The row that matches a tracker and its table, or the matching rows if their categories conflict."""

    table: TrackerTable | None = None
    row: TrackerRow | None = None
    conflicting: tuple[TrackerRow, ...] = ()

    @property
    def category(self) -> Category | None:
        return self.row.category if self.row else None

    def describe_match(self) -> dict[str, Any]:
        origin = {name: getattr(self.table, name, None) for name in ("source", "licence", "url")}
        if self.row:
            row = msgspec.to_builtins(self.row)
            return {"category": self.category, "matched_pattern": self.row.pattern, "row": row, **origin}
        reason = "The rows that match disagree." if self.conflicting else "No row in any table matches it."
        conflicts = {"conflicting_rows": msgspec.to_builtins(self.conflicting), **origin} if self.conflicting else {}
        return {
            "category": "unclassified",
            "matched_pattern": None,
            "explanation": f"Unclassified. {reason}",
            **conflicts,
        }


class TrackerClassifier:
    """Matches trackers against tables.

    Precedence: the owner's declaration, an exact name, a longer prefix, an earlier table.
    """

    def __init__(
        self, declared: Iterable[DeclaredTracker], hosts: Iterable[str], tables: Iterable[TrackerTable] = ()
    ) -> None:
        site_domains = tuple(sorted(set(map(get_registrable_domain, hosts))))
        owner_table = TrackerTable(
            OWNER_SOURCE, None, None, [_build_declared_row(tracker, site_domains) for tracker in declared]
        )
        self._tiers = [[owner_table], list(tables)]

    def classify(self, kind: str, name: str, domain: str) -> TrackerClassification:
        for tier in self._tiers:
            for pattern in _iterate_patterns(kind, name):
                for table in tier:
                    if pattern in table.by_pattern and (
                        rows := _find_matching_rows(table, kind, pattern, name, domain)
                    ):
                        rows = [row for row in rows if row.domains] or rows
                        if len({row.category for row in rows}) > 1:
                            return TrackerClassification(table, conflicting=tuple(rows))
                        return TrackerClassification(table, rows[0])
        return TrackerClassification()

    def infer_kind(self, name: str) -> TrackerKind:
        """For a name that came with no kind. Cookies have dots too, so only a known host counts as one."""
        is_host = not self.classify("cookie", name, "").row and self.classify("host", name, name).row
        return "host" if is_host else "cookie"


def build_classifier(session: Session, site: Site | None) -> TrackerClassifier:
    imported = open_database.load_table(session)
    declared, hosts = (list_declared_trackers(session, site), get_site_hosts(session, site.id)) if site else ([], ())
    return TrackerClassifier(declared, hosts, [load_built_in_table(), *([imported] if imported else [])])


def _find_matching_rows(table: TrackerTable, kind: str, pattern: str, name: str, domain: str) -> list[TrackerRow]:
    if table.source != OWNER_SOURCE:
        if _is_partial_word_match(pattern, name):
            return []
        kind = "host" if kind == "host" else "cookie"  # vendors use a cookie's name for their storage keys too
    return [row for row in table.by_pattern[pattern] if row.kind == kind and row.applies_to_domain(domain)]


def _iterate_patterns(kind: str, name: str) -> Iterator[str]:
    if kind == "host":
        labels = name.lower().split(".")
        yield from (".".join(labels[start:]) for start in range(len(labels)))
    else:
        yield name
        yield from (f"{name[:length]}*" for length in range(len(name), 0, -1))


def _is_partial_word_match(pattern: str, name: str) -> bool:
    """`_gat*` should not claim `_gateway`."""
    prefix = pattern.removesuffix("*")
    return prefix != pattern and len(prefix) < 7 and prefix[-1:].isalpha() and name[len(prefix) :][:1].islower()


def _build_declared_row(tracker: DeclaredTracker, site_domains: tuple[str, ...]) -> TrackerRow:
    # Calling the site's own `uid` necessary must not excuse an advertiser's cookie of that name.
    is_exemption = tracker.category == "necessary" and tracker.kind != "host"
    domains = (tracker.domain,) if tracker.domain else site_domains if is_exemption else ()
    return TrackerRow(
        tracker.name,
        tracker.kind,
        tracker.name,
        tracker.category,
        domains,
        tracker.provider,
        tracker.purpose,
        tracker.duration,
    )
