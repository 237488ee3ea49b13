"""The rules that every tool keeps."""

import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_consent import api
from doorlatch_consent.constants import SCOPES
from doorlatch_consent.tools import reference
from doorlatch_consent.tools.diff import build_unified_diff
from doorlatch_consent.tools.registry import TOOLS
from doorlatch_consent.tools.runner import ToolRunner
from doorlatch_core.base.errors import DoorlatchError
from tests.support.consent_workspace import ConsentAgent, dump_tables, only_sqlite

# A star marks a write.
DOCUMENTED_TOOLS = {
    "sites:read": "list_sites get_site list_domains list_webhooks "
    "list_alert_channels list_export_destinations get_usage",
    "sites:write": "create_site* update_site* verify_domain* create_webhook* update_webhook* delete_webhook* "
    "create_alert_channel* update_alert_channel* delete_alert_channel*",
    "scans:run": "scan_site set_scan_schedule* check_install acknowledge_alert* resolve_alert*",
    "scans:read": "get_scan list_scans get_scan_diff list_findings explain_classification get_scan_schedule "
    "get_install_status list_alerts",
    "banner:read": "get_banner get_compliance_status check_first_layer get_declaration list_versions list_services "
    "list_templates get_template",
    "banner:write": "update_banner* classify_tracker* add_service* update_service* delete_service* suppress_issue* "
    "unsuppress_issue* push_config* apply_template* save_template* delete_template*",
    "banner:publish": "push_config* promote_version* rollback_version*",
    "analytics:read": "logs_summary",
    "logs:export": "logs_export list_export_schedules create_export_schedule* update_export_schedule* "
    "delete_export_schedule*",
}


@only_sqlite
@pytest.mark.parametrize("scope", DOCUMENTED_TOOLS)
def test_a_scope_lists_and_allows_exactly_its_tools(workspace, scope):
    agent = ConsentAgent(workspace, [scope])
    listed = {tool.name + "*" * tool.is_write for tool in agent.caller.list_tools()}
    assert listed == {"rules_reference", *DOCUMENTED_TOOLS[scope].split()}
    for name in TOOLS.keys() - {name.rstrip("*") for name in listed}:
        assert "lacks the scope" in agent.expect_refusal(name)


def test_hints_and_schemas():
    for tool in TOOLS.values():
        listing, hints = tool.listing, tool.listing["annotations"]
        jsonschema.Draft202012Validator.check_schema(listing["inputSchema"])
        assert "$ref" not in json.dumps(listing) and tool.description
        assert ("confirm" in listing["inputSchema"]["properties"]) == tool.is_write != hints["readOnlyHint"]
        assert hints["destructiveHint"] == tool.name.startswith("delete_")
        assert set(tool.scopes) <= set(SCOPES)


def test_the_docs_are_generated_from_the_registry():
    assert (Path(__file__).parents[2] / reference.PAGE_PATH).read_text(encoding="utf-8") == reference.render_page()


def test_without_a_token_a_call_explains_how_to_get_one():
    caller = ToolRunner(None, None)
    assert [tool.name for tool in caller.list_tools()] == ["rules_reference"]
    with pytest.raises(DoorlatchError, match=r"window.*doorlatch consent token create.*DOORLATCH_CONSENT_TOKEN"):
        caller.run_tool("list_sites", {})
    assert "token create" in caller.run_tool("rules_reference", {}).result["token"]


def test_tokens_are_stored_hashed_and_revoked_at_once(agent):
    assert agent.token not in repr(dump_tables(agent.workspace))
    assert agent("list_sites") == {"sites": []}
    assert api.revoke_token("helper") == "Helper"
    assert "revoked" in agent.expect_refusal("list_sites")
    assert api.list_tokens()[0].revoked_at


def test_a_token_limited_to_a_site_and_an_environment(agent, site):
    agent.add_site("one.localhost")
    other = agent.add_site(site.url)
    foreign_scan = agent("scan_site", site=other, wait_seconds=0)["scan"]["id"]
    limited = ConsentAgent(agent.workspace, site="one.localhost", environment="preview")
    assert [result["domain"] for result in limited("list_sites")["sites"]] == ["one.localhost"]
    assert "shop.localhost" not in limited.expect_refusal("get_site", site=other)
    assert "No scan" in limited.expect_refusal("get_scan", scan=foreign_scan)
    assert "limited to one site" in limited.expect_refusal("create_site", domain="three.localhost")
    assert limited.write("push_config", note="Try")["environment"] == "preview"
    for tool, arguments in [("push_config", {"environment": "production"}), ("promote_version", {})]:
        assert "limited to preview" in limited.expect_refusal(tool, **arguments)
    assert (
        ConsentAgent(agent.workspace, site=other, environment="production")("push_config")["environment"]
        == "production"
    )


def test_a_write_is_recorded_with_its_token_and_client(agent):
    done = agent.write("create_site", domain=" HTTPS://Bücher.localhost/ ", name="Books")
    line = api.read_audit_log()[0]
    assert (line.via, line.token_name, line.client, line.site) == (
        "MCP",
        "Helper",
        "test client",
        "xn--bcher-kva.localhost",
    )
    assert (line.summary, line.diff) == (done["summary"], done["diff"])
    assert [(result.name, result.headline) for result in api.list_sites()] == [("Books", "Not scanned yet")]
    assert not agent("update_site", name="Books", confirm=True)["applied"]
    assert api.read_audit_log()[0] == line


def test_a_failed_write_leaves_nothing_behind(agent):
    agent.add_site()
    before = dump_tables(agent.workspace)
    agent.expect_refusal(
        "add_service", name="Ads", category="marketing", trackers=[{"name": "a"}, {"name": "*"}], confirm=True
    )
    (agent.workspace.directory / "published").write_text("in the way")
    assert "Nothing was published" in agent.expect_refusal("push_config", note="Go", confirm=True)
    assert dump_tables(agent.workspace) == before


def test_ids_and_names(agent):
    first, second = agent.add_site("a.localhost", name="Shop"), agent.add_site("b.localhost", name="Shop")
    for variant in (first, "a.localhost", "A.LOCALHOST", "http://a.localhost/basket", "www.a.localhost", "a.local"):
        assert agent("get_site", site=variant)["matched"] == [{"kind": "site", "id": first, "name": "a.localhost"}]
    for ambiguous in (agent.expect_refusal("get_site", site="shop"), agent.expect_refusal("get_site")):
        assert first in ambiguous and second in ambiguous
    assert first in agent.expect_refusal("update_site", site="a.local", name="Part of a name is not enough to write")


@only_sqlite
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"domain": "a.localhost", "confirm": "true"}, "confirm"),
        ({"domain": "a.localhost", "colour": "red"}, "colour"),
        ({"domain": "a.localhost", "name": "a\x00b"}, "control character"),
        ({"domain": "a.localhost", "name": "\ud800"}, "do not fit"),
        ({"domain": "a.localhost", "name": "x" * 600_000}, "limit"),
        ({"domain": "file:///etc/hosts"}, "not a web address"),
        ({"domain": "user:password@a.localhost"}, "not a web address"),
        ({"domain": "two words"}, "not a web address"),
        ({"domain": "192.168.1.1"}, "private_network"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(agent, arguments, cause):
    assert cause in agent.expect_refusal("create_site", **{"confirm": True} | arguments)
    assert agent("list_sites")["sites"] == []


def test_site_settings(agent):
    agent.add_site()
    settings = {"regimes": ["california", "eu"], "other_domains": ["Blog.localhost"]}
    assert "permanently delete" in agent.write("update_site", retention_days=30, settings=settings)["summary"]
    site_details = agent("get_site")["site"]
    assert (site_details["regimes"], site_details["other_domains"], site_details["retention_days"]) == (
        ["eu", "california"],
        ["blog.localhost"],
        30,
    )
    assert "must start on" in agent.expect_refusal("update_site", settings={"url": "http://other.localhost/"})


def test_citations_are_real_or_absent():
    result = ToolRunner(None, None).run_tool("rules_reference", {}).result["rules"]
    assert (
        ToolRunner(None, None).run_tool("rules_reference", {"topic": "gpc Opt-out"}).result["rules"][0]["regime"]
        == "california"
    )
    assert {"eu", "uk", "california"} <= {rule["regime"] for rule in result}
    for rule in result:
        assert rule["quote"] is None and "not a legal assessment" in rule["notice"]
        assert (rule["pinpoint"] is None) == (rule["regime"] == "doorlatch")


@given(st.text(min_size=1), st.text(min_size=1))
def test_no_text_can_forge_a_line_of_the_diff(name, value):
    assert len(build_unified_diff({}, {name: value}).splitlines()) == 4


def test_a_write_with_no_diff_changes_nothing(agent):
    agent.add_site()
    agent.write("add_service", name="Ads", category="marketing", provider="Ads Ltd", trackers=[{"name": "ad"}])
    before = dump_tables(agent.workspace)
    assert not agent("classify_tracker", tracker="ad", category="marketing", provider="Unseen", confirm=True)["applied"]
    assert dump_tables(agent.workspace) == before


@only_sqlite
def test_a_token_reads_only_its_own_environment(agent):
    agent.add_site()
    for environment in ("production", "preview", "preview"):
        agent("add_service", name=f"Service {agent('list_versions')['total']}", category="analytics", confirm=True)
        agent.publish(environment=environment)
    live, previewing = (ConsentAgent(agent.workspace, environment=name) for name in ("production", "preview"))
    assert "limited to production" in live.expect_refusal("get_banner", version="preview")
    for limited, visible, other in ((live, [1], 2), (previewing, [3, 2], 1)):
        assert [row["number"] for row in limited("list_versions")["versions"]] == visible
        assert limited("get_banner", version=visible[0])["version"] == visible[0]
        for tool in ("get_banner", "get_declaration", "check_first_layer", "rollback_version"):
            assert "No version" in limited.expect_refusal(tool, version=other)
    assert previewing("get_compliance_status")["production_lint"] is None
    assert "No version" in live.expect_refusal("promote_version", version=2)
    assert live.write("promote_version", version=3)["version"]["number"] == 3


@only_sqlite
def test_a_domain_can_be_given_as_the_site_was(agent):
    agent.add_site("localhost:8000")
    for variant in ("localhost:8000", "http://localhost:8000/", agent("list_domains")["domains"][0]["id"]):
        assert agent("verify_domain", domain=variant, method="meta")["matched"][0]["name"] == "localhost"
