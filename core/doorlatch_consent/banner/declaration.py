"""The public list of what a site stores and whom it contacts, as Markdown and as a page."""

import html
import re
from collections.abc import Iterator

from doorlatch_consent.banner.config import load_translations
from doorlatch_consent.banner.snapshot import BannerSnapshot, DeclaredTracker
from doorlatch_consent.constants import CATEGORIES, KIND_NAMES

CHOICE_COOKIE = "doorlatch_consent"
CHOICE_COOKIES = {"production": CHOICE_COOKIE, "preview": f"{CHOICE_COOKIE}_preview"}

Rows = list[tuple[str, ...]]


def list_trackers_with_choice_cookie(snapshot: BannerSnapshot) -> list[DeclaredTracker]:
    purpose, duration = "Remembers your cookie choices.", f"{snapshot.config.remember_days} days"
    return [
        DeclaredTracker("cookie", CHOICE_COOKIE, "", "necessary", None, None, purpose, duration),
        *snapshot.trackers,
    ]


def _iterate_sections(snapshot: BannerSnapshot) -> Iterator[tuple[str, str, list[Rows]]]:
    texts = load_translations()["en"] | snapshot.config.get_texts(snapshot.config.languages[0])
    for category in CATEGORIES:
        services: Rows = [
            (service.name, service.provider or "", service.purpose or "", service.privacy_url or "")
            for service in snapshot.services
            if service.category == category
        ]
        trackers: Rows = [
            (
                tracker.name,
                KIND_NAMES[tracker.kind],
                tracker.domain,
                tracker.provider or tracker.service or "",
                tracker.purpose or "",
                tracker.duration or "",
            )
            for tracker in list_trackers_with_choice_cookie(snapshot)
            if tracker.category == category
        ]
        services.insert(0, ("Service", "Provider", "Purpose", "Privacy policy"))
        trackers.insert(0, ("Name", "Kind", "Third-party domain", "Provider", "Purpose", "Duration"))
        if tables := [rows for rows in (services, trackers) if len(rows) > 1]:
            yield texts[category], texts[f"{category}_purpose"], tables


def render_markdown(snapshot: BannerSnapshot) -> str:
    def escape_markdown(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|#&!~])", r"\\\1", " ".join(text.split()))

    blocks = [f"# Cookie declaration for {escape_markdown(snapshot.site_name)}"]
    for title, purpose, tables in _iterate_sections(snapshot):
        blocks += [f"## {escape_markdown(title)}", escape_markdown(purpose)]
        for header, *rows in tables:
            lines = (header, ("---",) * len(header), *rows)
            blocks.append("\n".join(f"| {' | '.join(map(escape_markdown, cells))} |" for cells in lines))
    return "\n\n".join(blocks) + "\n"


def render_html(snapshot: BannerSnapshot) -> str:
    def render_row(tag: str, cells: tuple[str, ...]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    title = f"Cookie declaration for {html.escape(snapshot.site_name)}"
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{title}</title>',
        "<style>body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}"
        "table{border-collapse:collapse;width:100%;margin:1rem 0}"
        "td,th{border-bottom:1px solid #ccc;padding:.4rem;text-align:start;overflow-wrap:anywhere}</style>",
        f"<h1>{title}</h1>",
    ]
    for heading, purpose, tables in _iterate_sections(snapshot):
        lines.append(f"<h2>{html.escape(heading)}</h2><p>{html.escape(purpose)}</p>")
        for header, *rows in tables:
            lines += ["<table>", render_row("th", header), *(render_row("td", cells) for cells in rows), "</table>"]
    return "\n".join(lines) + "\n</html>\n"
