"""Parses saved reports. Only known fields are read, and the findings in a file are ignored."""

import os
import re
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from doorlatch_core.cookies.baseline import AuditBaseline
from doorlatch_core.cookies.catalog import Status
from doorlatch_core.cookies.collect import (
    WARNINGS,
    CookieCollector,
    StoredCookie,
    build_header_facts,
    check_cookie_count,
)
from doorlatch_core.cookies.documents import KIB, read_json
from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.header import SetCookie
from doorlatch_core.cookies.observation import AuditMode, CookieCollection, CookieObservation, CookieStruct, HeaderFacts
from doorlatch_core.cookies.origins import WebOrigin, is_domain_match, parse_origin
from doorlatch_core.cookies.settings import CookieAuditSettings, CookiePolicy, validate_policy
from doorlatch_core.cookies.storage import evaluate_storage, is_secure_origin

MAX_EVIDENCE_BYTES = 1024 * KIB
MAX_REPORT_BYTES = 16 * MAX_EVIDENCE_BYTES  # for a file that the user chose: room for the findings of 1,000 cookies

_FILE_NAME = re.compile(r"(?!.*\.\.)[A-Za-z0-9][A-Za-z0-9._-]{0,122}\.json")
_ERROR_PATH = re.compile(r" - at `\$\.?([\w.\[\]]+)`\Z")
_UNFINISHED = frozenset({"collection-incomplete", "scan-not-completed"})


class _Entry(CookieStruct):
    observation: CookieObservation


class _Report(CookieStruct):
    schema_version: Literal[1]
    mode: AuditMode
    issues: Annotated[list[str], Meta(max_length=20)]
    cookies: list[_Entry]
    target: str | None = None


class _BrowserUseResult(CookieStruct):
    integration: Literal["cookieguard-browser-use"]
    schema_version: Literal[1]
    provisional: bool
    report: dict[str, Any]


class _BaselineFields(CookieStruct):
    status: Status
    policy: dict[str, Any]


class _LegacyResult(CookieStruct):
    cookies: list[dict[str, Any]]


def read_evidence_file(name: str, settings: CookieAuditSettings) -> CookieCollection:
    """For a name that an agent chose: it reaches only plain files in `evidenceDir`, about allowed origins."""
    if settings.evidence_dir is None:
        raise CookieAuditError("EVIDENCE", "Evidence files are turned off. Ask the user to set evidenceDir.")
    if not _FILE_NAME.fullmatch(name):
        raise CookieAuditError(
            "EVIDENCE", "Give a plain file name that ends in .json, such as login.json, with no folder."
        )
    path = Path(settings.evidence_dir, name)
    try:
        file_stat = os.lstat(path)
    except OSError:
        raise CookieAuditError("EVIDENCE", "evidenceDir holds no such file. Write the report there first.") from None
    if not stat.S_ISREG(file_stat.st_mode) or file_stat.st_nlink > 1:
        raise CookieAuditError(
            "EVIDENCE", "That name is a link, or not a file. Copy the report itself into evidenceDir."
        )
    collection = _parse_report(read_json(path, "The evidence file", "INPUT", MAX_EVIDENCE_BYTES, same_as=file_stat))
    if not _is_within_origins(collection, settings.allowed_origins):
        raise CookieAuditError(
            "TARGET", "The evidence is about a site that is not allowed. Ask the user to add its origin."
        )
    return collection


def read_input(path: Path, policy: CookiePolicy) -> CookieCollection:
    """For a file that the user chose: a report, a list of cookies, or the browser extension's `{cookies: [...]}`."""
    document = read_json(path, "The input file", "INPUT", MAX_REPORT_BYTES)
    if isinstance(document, dict) and not document.keys().isdisjoint(("schemaVersion", "integration")):
        return _parse_report(document)
    is_list = isinstance(document, list)
    cookies = (
        document
        if is_list
        else [entry.get("cookie", entry) for entry in _convert_document(document, _LegacyResult).cookies]
    )
    check_cookie_count(len(cookies))
    collector = CookieCollector(policy)
    for cookie in _convert_document(cookies, list[StoredCookie]):
        collector.add_stored_cookie(cookie, "fixture" if is_list else "legacy")
    return CookieCollection(collector.finish(), "fixture", None)


def read_baseline(path: Path) -> AuditBaseline:
    document = read_json(path, "The baseline", "BASELINE", MAX_REPORT_BYTES)
    try:
        collection, baseline_fields = _parse_report(document), _convert_document(document, _BaselineFields)
        known_keys = {
            field.encode_name for field in msgspec.structs.fields(CookiePolicy)
        }  # CookieGuard 0.3.0 adds more
        policy = validate_policy({key: value for key, value in baseline_fields.policy.items() if key in known_keys})
    except CookieAuditError as error:
        cause = "Its policy is not valid. Write the report again." if error.code == "CONFIG" else error
        raise CookieAuditError("BASELINE", f"The baseline cannot be used. {cause}") from None
    return AuditBaseline(collection, policy, baseline_fields.status)


def _parse_report(document: object) -> CookieCollection:
    version = document.get("schemaVersion") if isinstance(document, dict) else None
    if isinstance(version, int) and version > 1:
        raise CookieAuditError("INPUT", "The report is in a newer format than this Doorlatch reads. Update Doorlatch.")
    if isinstance(document, dict) and "integration" in document:
        result = _convert_document(document, _BrowserUseResult)
        inner = _parse_report({key: value for key, value in result.report.items() if key != "integration"})
        return replace(inner, complete=inner.complete and not result.provisional, producer=result.integration)
    report = _convert_document(document, _Report)
    check_cookie_count(len(report.cookies))
    return CookieCollection(
        [_normalize_observation(entry.observation) for entry in report.cookies],
        report.mode,
        None if report.target is None else _require_origin(report.target).text,
        complete=_UNFINISHED.isdisjoint(report.issues),
        supplied=True,
    )


def _normalize_observation(cookie: CookieObservation) -> CookieObservation:
    origin = None if cookie.origin is None else _require_origin(cookie.origin)
    cookie.origin = None if origin is None else origin.text
    cookie.domain = cookie.domain.removeprefix(".").lower()
    if cookie.lifetime_seconds is None and cookie.expires_at is not None:
        cookie.lifetime_seconds = max(0, cookie.expires_at - time.time())
    is_model = cookie.triage.mode == "onnx"
    cookie.triage = replace(
        cookie.triage, origin="extension-onnx-uncalibrated" if is_model else "extension-rule-heuristic"
    )
    if cookie.source != "header":
        cookie.same_site.declared, cookie.header = "unknown", None
    elif cookie.header:
        cookie.header.warnings = sorted(WARNINGS.intersection(cookie.header.warnings))
        if cookie.header.warnings:
            cookie.confidence = "observed"  # CookieGuard doubts a whole header over one warning; its flags are plain
        if origin and None not in (cookie.secure, cookie.http_only, cookie.host_only):
            _add_browser_rules(cookie, cookie.header, origin)
    return cookie


def _add_browser_rules(cookie: CookieObservation, header_details: HeaderFacts, origin: WebOrigin) -> None:
    """Whatever wrote the report may know fewer of the rules, so they are applied to its fields again."""
    header = SetCookie(
        cookie.name,
        "",
        domain=None if cookie.host_only else cookie.domain or None,
        path=cookie.path,
        same_site="none" if cookie.same_site.declared == "none" else "absent",
        secure=bool(cookie.secure),
        http_only=bool(cookie.http_only),
        partitioned="partitioned" in header_details.warnings,
    )
    secure_origin = is_secure_origin(origin.scheme, origin.host)
    placement = evaluate_storage(header, host=origin.host, request_path="/", secure_origin=secure_origin)
    recomputed = build_header_facts(header, placement.rejections, origin.scheme, secure_origin)
    header_details.warnings = sorted({*header_details.warnings, *recomputed.warnings})
    if header_details.prefix_valid is not False:
        header_details.prefix_valid = recomputed.prefix_valid


def _is_within_origins(collection: CookieCollection, origins: Sequence[str]) -> bool:
    hosts = [_require_origin(origin).host for origin in origins]
    return collection.target in (None, *origins) and all(
        cookie.origin in origins
        if cookie.origin
        else not cookie.domain or any(is_domain_match(cookie.domain, host) for host in hosts)
        for cookie in collection.observations
    )


def _require_origin(text: str) -> WebOrigin:
    if origin := parse_origin(text):
        return origin
    raise CookieAuditError("INPUT", "The report holds an origin that is not one. Write the report again.")


def _convert_document[Shape](document: object, result_type: type[Shape]) -> Shape:
    try:
        return msgspec.convert(document, result_type)
    except msgspec.ValidationError as error:
        # Only the JSON path is reported: the rest of the library's message can quote the file.
        location = f" (see {match[1]})" if (match := _ERROR_PATH.search(str(error))) else ""
        raise CookieAuditError(
            "INPUT", f"The file is not a cookie report{location}. Write one with `doorlatch cookies scan --json`."
        ) from None
