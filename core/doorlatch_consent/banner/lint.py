"""Checks a banner against a site's regimes. An error blocks publishing to production."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from doorlatch_consent import rules
from doorlatch_consent.banner.config import BannerConfig, BannerTexts
from doorlatch_consent.banner.snapshot import BannerSnapshot
from doorlatch_consent.constants import Regime, Severity
from doorlatch_core.base.display_text import escape_invisible

MIN_CONTRAST = 4.5
MAX_LISTED_NAMES = 20


class LintCheck(NamedTuple):
    """A lint check's severity, the rules that it cites, and whether it concerns the first layer."""

    severity: Severity
    rule_ids: tuple[str, ...]  # the check applies only where one of these does
    first_layer: bool = False


CHECKS = {
    "no_first_layer_refusal": LintCheck("error", ("eu.first_layer_refusal", "uk.storage", "california.symmetry"), True),
    "same_button_text": LintCheck("error", ("eu.visible_refusal", "doorlatch.truthful"), True),
    "unreadable_button": LintCheck("error", ("eu.visible_refusal", "doorlatch.complete"), True),
    "low_contrast": LintCheck("error", ("eu.visible_refusal", "doorlatch.contrast"), True),
    "missing_text": LintCheck("error", ("eu.purposes", "doorlatch.complete"), True),
    "preselected_marketing": LintCheck("error", ("eu.no_preticked", "uk.storage")),
    "preselected_category": LintCheck("error", ("eu.no_preticked",)),
    "preselected_under_exemption": LintCheck("warning", ("uk.exemptions",)),
    "no_withdrawal": LintCheck("error", ("eu.withdrawal", "eu.reopen", "uk.exemptions")),
    "category_not_offered": LintCheck("error", ("eu.purposes", "doorlatch.complete")),
    "missing_duration": LintCheck("error", ("eu.duration", "uk.storage")),
    "missing_purpose": LintCheck("warning", ("eu.cookie_list", "uk.storage")),
    "no_privacy_link": LintCheck("warning", ("eu.consent", "uk.storage"), True),
    "long_memory": LintCheck("warning", ("eu.consent",)),
    "gpc_ignored": LintCheck("error", ("california.signal",)),
    "no_opt_out_link": LintCheck("error", ("california.opt_out",), True),
}


def lint_snapshot(snapshot: BannerSnapshot, regimes: Sequence[Regime]) -> dict[str, Any]:
    violations_by_severity: dict[str, list[dict[str, Any]]] = {"error": [], "warning": []}
    for code, message in (*_find_banner_violations(snapshot.config), *_find_declaration_violations(snapshot)):
        if rule_ids := rules.filter_applicable(CHECKS[code].rule_ids, regimes):
            violations_by_severity[CHECKS[code].severity].append({"code": code, "message": message, "rules": rule_ids})
    cited = rules.cite_rules(
        rule_id
        for violations in violations_by_severity.values()
        for violation in violations
        for rule_id in violation["rules"]
    )
    return {
        "errors": violations_by_severity["error"],
        "warnings": violations_by_severity["warning"],
        "rules": cited,
        "notice": rules.LEGAL_NOTICE,
    }


def _find_banner_violations(config: BannerConfig) -> Iterator[tuple[str, str]]:
    if not config.reject_on_first_layer:
        yield "no_first_layer_refusal", "Visitors can accept at once but not refuse. Set reject_on_first_layer to true."
    colors = config.colors
    for element, foreground, background in (
        ("text", colors.text, colors.background),
        ("button", colors.button_text, colors.button),
    ):
        if (ratio := compute_contrast_ratio(foreground, background)) < MIN_CONTRAST:
            yield "low_contrast", f"The {element} is hard to read (contrast {ratio:.2f}, under 4.5). Change its colors."
    for language in config.languages:
        texts = config.get_texts(language)
        if missing := [name for name in BannerTexts.__struct_fields__ if name not in texts]:
            yield "missing_text", f"There is no built-in translation for {language}. Write: {', '.join(missing)}."
        elif not (_normalize_label(texts["accept"]) and _normalize_label(texts["reject"])):
            yield "unreadable_button", f"A button in {language} has no words, or hidden characters. Retype its text."
        elif _normalize_label(texts["accept"]) == _normalize_label(texts["reject"]):
            yield "same_button_text", f"Accept and reject read the same in {language}. Change one of the texts."
    for category in config.preselected:
        message = f"The {category} box is ticked in advance. Take it out of preselected."
        if category == "marketing":
            yield "preselected_marketing", message
        else:
            yield "preselected_category", message
            yield "preselected_under_exemption", f"A ticked {category} box is lawful only within a narrow exemption."
    if config.reopen == "none":
        yield "no_withdrawal", "Visitors cannot change their mind. Set reopen to button or own_link."
    if not config.privacy_url:
        yield "no_privacy_link", "The banner does not link to a privacy policy. Set privacy_url."
    if config.remember_days > 366:
        yield "long_memory", "A choice is kept for over a year. About six months is usual: lower remember_days."
    if not config.respect_gpc:
        yield "gpc_ignored", "The banner ignores Global Privacy Control. Set respect_gpc to true."
    if "marketing" in config.categories and not config.opt_out_url:
        yield "no_opt_out_link", "Marketing needs a “Do Not Sell or Share” page. Set opt_out_url, or drop the category."


def _normalize_label(label: str) -> str:
    return "".join(filter(str.isalnum, label.casefold())) if escape_invisible(label) == label else ""


def _find_declaration_violations(snapshot: BannerSnapshot) -> Iterator[tuple[str, str]]:
    used = {service.category for service in snapshot.services} | {tracker.category for tracker in snapshot.trackers}
    for category in sorted(used - {"necessary", *snapshot.config.categories}):
        yield "category_not_offered", f"The site uses {category}, but visitors get no say on it. Add it to categories."
    optional_cookies = [item for item in snapshot.trackers if item.kind == "cookie" and item.category != "necessary"]
    if names := [cookie.name for cookie in optional_cookies if not cookie.duration]:
        yield "missing_duration", f"No duration is given for {_format_names(names)}. Give one with classify_tracker."
    if names := [tracker.name for tracker in snapshot.trackers if not tracker.purpose]:
        yield "missing_purpose", f"No purpose is given for {_format_names(names)}. Give one with classify_tracker."


def _format_names(names: list[str]) -> str:
    more = f" and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(f"“{name}”" for name in names[:MAX_LISTED_NAMES]) + more


def compute_contrast_ratio(first: str, second: str) -> float:
    """The ratio that WCAG 2 defines."""
    darker, lighter = sorted(map(_compute_luminance, (first, second)))
    return (lighter + 0.05) / (darker + 0.05)


def _compute_luminance(color: str) -> float:
    digits = color[1:] if len(color) == 7 else "".join(digit * 2 for digit in color[1:])
    channels = (byte / 255 for byte in bytes.fromhex(digits))
    red, green, blue = (c / 12.92 if c <= 0.04045 else float(((c + 0.055) / 1.055) ** 2.4) for c in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue
