"""The five tools, with CookieGuard's names, arguments and results."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

import mcp_types as types
import msgspec
from msgspec import Meta

from doorlatch_core import __version__
from doorlatch_core.cookies import catalog, results
from doorlatch_core.cookies.capabilities import AuditCapabilities, build_capabilities, build_json_schema
from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.evidence import read_evidence_file
from doorlatch_core.cookies.observation import CookieCollection, CookieStruct
from doorlatch_core.cookies.results import AuditErrorDetail, AuditResult, ExplainResult
from doorlatch_core.cookies.scan import scan_url, validate_target
from doorlatch_core.cookies.settings import CookieAuditSettings, CookiePolicy, CookieSettingsSection

SERVER_NAME = "cookieguard"
CAPABILITIES_URL = "cookieguard://capabilities"
NO_ORIGINS_MESSAGE = (
    "No site is allowed yet. Ask the user to add one to the cookie audit in Doorlatch's window, or to put "
    'options.allowedOrigins = ["https://example.com"] under this server in Doorlatch\'s config.toml.'
)

Url = Annotated[
    str, Meta(description="A page on an allowed origin: at most 2,048 characters; no credentials, query or fragment.")
]
FileName = Annotated[str, Meta(description="The name of a report in the evidence folder, such as login.json.")]


class NoArguments(CookieSettingsSection, frozen=True):
    """The arguments of a tool that takes none."""


class ScanArguments(CookieSettingsSection, frozen=True):
    """The arguments of cookieguard_scan."""

    url: Url


class AuditArguments(CookieSettingsSection, frozen=True):
    """The arguments of cookieguard_audit."""

    url: Url | msgspec.UnsetType = msgspec.UNSET
    evidence_file: FileName | msgspec.UnsetType = msgspec.UNSET


class ExplainArguments(CookieSettingsSection, frozen=True):
    """The arguments of cookieguard_explain."""

    id: Annotated[str, Meta(description="Such as CG001, no-cookies-observed, TARGET or incomplete.")]


class PolicyResult(CookieStruct):
    """The result of cookieguard_policy."""

    allowed_origins: list[str]
    policy: CookiePolicy
    timeout_ms: int
    evidence_dir: str | None
    limitations: list[str]


class Configuration(CookieStruct):
    """The server's settings, without the path of the evidence directory."""

    allowed_origins: tuple[str, ...]
    policy: CookiePolicy
    timeout_ms: int
    evidence_files: bool


class CapabilitiesResult(AuditCapabilities):
    """The result of cookieguard_capabilities."""

    server: dict[str, str]
    configuration: Configuration
    tools: list[dict[str, str]]
    capabilities_url: str


class CookieAuditor:
    """Implements the tools under immutable settings, one audit at a time."""

    def __init__(self, settings: CookieAuditSettings) -> None:
        self._settings = settings
        self._is_busy = False

    async def scan_page(self, arguments: ScanArguments) -> AuditResult:
        return await self.audit_cookies(AuditArguments(url=arguments.url))

    async def audit_cookies(self, arguments: AuditArguments) -> AuditResult:
        if not self._settings.allowed_origins:
            raise CookieAuditError("CONFIG", NO_ORIGINS_MESSAGE)
        if self._is_busy:
            raise CookieAuditError("BUSY", "Another audit is running. Try again when it has finished.")
        self._is_busy = True
        try:
            return results.build_audit_result(await self._collect_observations(arguments), self._settings.policy)
        finally:
            self._is_busy = False

    async def explain_identifier(self, arguments: ExplainArguments) -> ExplainResult:
        return results.build_explain_result(arguments.id)

    async def get_policy(self, _: NoArguments) -> dict[str, Any]:
        limitations = catalog.get_limitations("attributes-only", "headers-only", "names-withheld", "not-enforced")
        return {**msgspec.to_builtins(self._settings), "limitations": limitations}

    async def get_capabilities(self, _: NoArguments) -> dict[str, Any]:
        settings = self._settings
        return build_capabilities() | {
            "server": {"name": SERVER_NAME, "version": __version__},
            "configuration": Configuration(
                settings.allowed_origins, settings.policy, settings.timeout_ms, settings.evidence_dir is not None
            ),
            "tools": [{"name": name, "use": tool.description} for name, tool in TOOLS.items()],
            "capabilitiesUrl": CAPABILITIES_URL,
        }

    async def _collect_observations(self, arguments: AuditArguments) -> CookieCollection:
        settings = self._settings
        match arguments.url, arguments.evidence_file:
            case str(url), msgspec.UNSET:
                return await scan_url(
                    validate_target(url, settings.allowed_origins), settings.policy, settings.timeout_ms
                )
            case msgspec.UNSET, str(name):
                return read_evidence_file(name, settings)
        raise CookieAuditError("CONFIG", "Give either url or evidenceFile, and not both.")


@dataclass(frozen=True)
class CookieTool:
    """One tool's description, argument and result types, and handler."""

    title: str
    description: str
    arguments_type: type[CookieSettingsSection]
    result_type: type[CookieStruct]
    handler: Callable[[CookieAuditor, Any], Awaitable[object]]

    def describe(self, name: str) -> types.Tool:
        sends_request = self.result_type is AuditResult  # even a GET can change something on a site
        return types.Tool(
            name=name,
            title=self.title,
            description=self.description,
            input_schema=build_json_schema(self.arguments_type),
            output_schema=build_json_schema(self.result_type),
            annotations=types.ToolAnnotations(
                read_only_hint=not sends_request,
                destructive_hint=sends_request,
                idempotent_hint=not sends_request,
                open_world_hint=sends_request,
            ),
        )

    async def call(self, auditor: CookieAuditor, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            return _build_tool_result(await self.handler(auditor, self._parse_arguments(arguments)))
        except CookieAuditError as error:
            error_detail = AuditErrorDetail(error.code, str(error))
            if self.result_type is AuditResult:
                return _build_tool_result(results.build_error_result(error))
            if self.result_type is ExplainResult:
                return _build_tool_result(results.build_explain_error_result(error_detail))
            # The other results have no error field, and clients validate structured content against the schema.
            return _build_tool_result({"error": error_detail}).model_copy(update={"structured_content": None})

    def _parse_arguments(self, arguments: dict[str, Any]) -> CookieSettingsSection:
        try:
            return msgspec.convert(arguments, self.arguments_type)
        except msgspec.ValidationError:
            names = " or ".join(field.encode_name for field in msgspec.structs.fields(self.arguments_type))
            expected_arguments = f"{names}, as text, and nothing else" if names else "no arguments"
            raise CookieAuditError("CONFIG", f"This tool takes {expected_arguments}.") from None


TOOLS = {
    "cookieguard_scan": CookieTool(
        "Check a page's cookies",
        "Load one page of an allowed site and judge the cookies that its headers set: passed, failed or incomplete, "
        "with reasons and fixes. It does not log in, and returns no cookie values.",
        ScanArguments,
        AuditResult,
        CookieAuditor.scan_page,
    ),
    "cookieguard_audit": CookieTool(
        "Check cookies on a page or in a saved report",
        "Judge cookies under the user's policy. Give url to load one page of an allowed site, or evidenceFile to "
        "judge a report that a browser test saved after a login. Give exactly one.",
        AuditArguments,
        AuditResult,
        CookieAuditor.audit_cookies,
    ),
    "cookieguard_explain": CookieTool(
        "Explain a cookie finding",
        "Say what a rule, issue, error code or status means, and how to fix it.",
        ExplainArguments,
        ExplainResult,
        CookieAuditor.explain_identifier,
    ),
    "cookieguard_policy": CookieTool(
        "Show the cookie policy",
        "Show the allowed sites, the policy and the time-out.",
        NoArguments,
        PolicyResult,
        CookieAuditor.get_policy,
    ),
    "cookieguard_capabilities": CookieTool(
        "Describe the cookie audit",
        "List the checks, what the results mean, this server's settings and its limits.",
        NoArguments,
        CapabilitiesResult,
        CookieAuditor.get_capabilities,
    ),
}


def _build_tool_result(result: object) -> types.CallToolResult:
    text = msgspec.json.encode(result)
    structured = msgspec.json.decode(text)
    return types.CallToolResult(
        content=[types.TextContent(text=text.decode())],
        structured_content=structured,
        is_error=structured.get("error") is not None,
    )
