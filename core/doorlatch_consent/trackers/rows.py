"""One line of a classification table, and the table that ships with Doorlatch."""

import csv
from functools import cache, cached_property

import msgspec

from doorlatch_consent.constants import Category
from doorlatch_consent.hosts import is_within_domain
from doorlatch_resources import RESOURCES


class TrackerRow(msgspec.Struct, frozen=True):
    """One pattern of a classification table, with its category and description."""

    id: str
    kind: str
    pattern: str  # a final * makes it a prefix; a host covers its subdomains
    category: Category
    domains: tuple[str, ...] = ()  # if there are any, the row holds only there
    provider: str | None = None
    purpose: str | None = None
    duration: str | None = None
    original_category: str | None = None

    def applies_to_domain(self, domain: str) -> bool:
        return not self.domains or any(is_within_domain(domain, required) for required in self.domains)


class TrackerTable(msgspec.Struct, frozen=True, dict=True):
    """A classification table, with its source and licence."""

    source: str
    licence: str | None
    url: str | None
    rows: list[TrackerRow]

    @cached_property
    def by_pattern(self) -> dict[str, list[TrackerRow]]:
        index: dict[str, list[TrackerRow]] = {}
        for row in self.rows:
            index.setdefault(row.pattern, []).append(row)
        return index


@cache
def load_built_in_table() -> TrackerTable:
    with open(RESOURCES / "consent" / "trackers.csv", encoding="utf-8", newline="") as file:
        lines = [
            {name: text for name, text in line.items() if text} | {"domains": line["domain"].split(), "id": f"line {n}"}
            for n, line in enumerate(csv.DictReader(file), start=2)
        ]
    return TrackerTable("Doorlatch's own table (model-labelled)", "MIT", None, msgspec.convert(lines, list[TrackerRow]))
