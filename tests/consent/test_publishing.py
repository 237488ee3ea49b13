"""The draft, its lint, and its versions."""

import gzip
from pathlib import Path

import pytest

from doorlatch_consent.banner import bundle, declaration
from doorlatch_consent.banner.config import BannerConfig, apply_patch, load_translations
from doorlatch_consent.banner.lint import compute_contrast_ratio, lint_snapshot
from doorlatch_consent.banner.snapshot import BannerSnapshot, DeclaredTracker
from tests.support.consent_workspace import ConsentAgent, only_sqlite


def build_snapshot(changes=None, trackers=()):
    return BannerSnapshot("Shop", apply_patch(BannerConfig(), changes or {}), [], list(trackers))


@pytest.mark.parametrize(
    ("changes", "code", "regimes"),
    [
        ({"reject_on_first_layer": False}, "no_first_layer_refusal", "eu uk california"),
        ({"preselected": ["marketing"]}, "preselected_marketing", "eu uk"),
        ({"preselected": ["analytics"]}, "preselected_category", "eu"),
        ({"reopen": "none"}, "no_withdrawal", "eu uk"),
        ({"colors": {"button": "#eee"}}, "low_contrast", "eu uk california"),
        ({"languages": ["en", "fi"]}, "missing_text", "eu uk california"),
        ({"texts": {"en": {"reject": "accept ALL"}}}, "same_button_text", "eu uk california"),
        ({"respect_gpc": False}, "gpc_ignored", "california"),
        ({"opt_out_url": None}, "no_opt_out_link", "california"),
        ({}, None, ""),
    ],
)
def test_the_lint_keeps_the_regimes_apart(changes, code, regimes):
    for regime in ("eu", "uk", "california"):
        errors = lint_snapshot(build_snapshot({"opt_out_url": "/opt-out"} | changes), [regime])["errors"]
        assert [error["code"] for error in errors] == ([code] if regime in regimes.split() else [])


def test_the_lint_reads_the_declaration():
    report = lint_snapshot(
        build_snapshot({"categories": ["analytics"]}, [DeclaredTracker("cookie", "x", "", "marketing")]), ["eu"]
    )
    assert {error["code"] for error in report["errors"]} == {"category_not_offered", "missing_duration"}


def test_contrast_is_wcags():
    assert (compute_contrast_ratio("#000", "#ffffff"), round(compute_contrast_ratio("#767676", "#fff"), 2)) == (
        pytest.approx(21),
        4.54,
    )


def test_the_script_is_under_8_kb_with_every_language():
    every = build_snapshot({"languages": list(load_translations())})
    assert lint_snapshot(every, ["eu"])["errors"] == []
    script = bundle.render_script(every, "site_0123456789abcdef", "production", 1, "https://consent.example")
    assert len(gzip.compress(script.encode("ascii"))) < 8000


def test_a_trackers_name_stays_text():
    hostile = build_snapshot(trackers=[DeclaredTracker("cookie", "</script>|[x](y)\n# z", "", "marketing")])
    assert "</script>" not in bundle.render_script(hostile) + declaration.render_html(hostile)
    assert r"| \</script\>\|\[x\](y) \# z |" in declaration.render_markdown(hostile)


def test_update_banner(agent):
    agent.add_site()
    done = agent.write("update_banner", changes={"colors": {"button": "#eeeeee"}, "texts": {"de": {"title": "Kekse"}}})
    assert "-banner › colors › button: #1f4fa3\n+banner › colors › button: #eeeeee\n" in done["diff"]
    assert done["lint"]["errors"][0]["code"] == "low_contrast" and not agent("check_first_layer")["passes"]
    assert agent("get_banner")["wording"]["de"]["accept"] == "Alle akzeptieren"
    assert agent.write("update_banner", changes={"colors": None})["lint"]["errors"] == []
    assert agent("check_first_layer")["passes"]
    for wrong in ({"privacy_url": "javascript:alert(1)"}, {"colors": {"text": "red;}"}}, {"colour": 1}):
        assert "not a valid banner" in agent.expect_refusal("update_banner", changes=wrong)


def test_services(agent):
    agent.add_site()
    trackers = [{"name": "_ga"}, {"name": "Stats.Example", "kind": "host"}]
    agent.write("add_service", name="Counter", category="analytics", provider="Count Ltd", trackers=trackers)
    assert "already" in agent.expect_refusal("add_service", name="counter", category="analytics")
    agent.write("update_service", service="counter", name="Ads", category="marketing")
    listed = agent("list_services")["trackers"]
    assert [(row["name"], row["category"], row["service"], row["duration"]) for row in listed] == [
        ("_ga", "marketing", "Ads", "2 years"),
        ("stats.example", "marketing", "Ads", None),
    ]
    explained = agent("explain_classification", tracker="_ga")
    assert (explained["category"], explained["tables_say"]["category"]) == ("marketing", "analytics")
    assert "Count Ltd" in agent("get_declaration")["markdown"]
    assert "-cookie _ga › category: marketing" in agent.write("delete_service", service="Ads")["diff"]
    assert agent("list_services")["trackers"] == []


def test_preview_promote_and_roll_back(agent):
    agent.add_site()
    assert "needs a note" in agent.expect_refusal("push_config", confirm=True)
    assert "needs a note" in agent.expect_refusal("push_config", confirm=True, environment="production")
    agent("push_config", note="Only a look")
    assert not (agent.workspace.directory / "published").exists()
    agent.write("push_config", note="First")
    install = agent.write("promote_version")["install"]
    script = Path(install["folder"], "banner.js")
    first = script.read_bytes()
    assert Path(install["folder"], "snippet.html").read_text().strip() == install["snippet"]

    agent.write("update_banner", changes={"layout": "bar"})
    assert script.read_bytes() == first and agent("get_banner", version=1)["config"]["layout"] == "box"
    assert "+banner › layout: bar" in agent.write("push_config", environment="production", note="Second")["diff"]
    assert script.read_bytes() != first and not agent.publish()["applied"]
    assert "been in preview" in agent.expect_refusal("promote_version", version=2)

    agent.write("rollback_version")
    assert script.read_bytes() == first and agent("get_banner")["config"]["layout"] == "bar"
    assert [(row["number"], row["live_in"]) for row in agent("list_versions")["versions"]] == [
        (2, []),
        (1, ["preview", "production"]),
    ]
    assert "no earlier version" in agent.expect_refusal("rollback_version")


def test_errors_stop_every_way_to_production(agent):
    agent.add_site()
    agent.publish()
    agent("update_banner", changes={"reject_on_first_layer": False}, confirm=True)
    agent.write("push_config", note="A preview may be wrong")
    assert agent("push_config", environment="production")["blocked"]
    assert "reject_on_first_layer" in agent.expect_refusal(
        "push_config", environment="production", note="Go", confirm=True
    )
    assert "reject_on_first_layer" in agent.expect_refusal("promote_version", confirm=True)
    assert "has been live in production" in agent.expect_refusal("rollback_version", version=2, confirm=True)
    assert agent("get_compliance_status")["production_version"] == 1


def test_production_needs_the_publish_scope(agent):
    agent.add_site()
    assert "banner:publish" in ConsentAgent(agent.workspace, ["banner:write"]).expect_refusal(
        "push_config", environment="production"
    )


@only_sqlite
def test_going_back_skips_a_version_that_was_withdrawn(agent):
    def publish(days):
        agent("update_banner", changes={"remember_days": days}, confirm=True)
        agent.publish()

    def go_back():
        return agent.write("rollback_version")["version"]["number"]

    agent.add_site()
    publish(1), publish(2), publish(3)
    assert go_back() == 2
    publish(4)
    assert (go_back(), go_back()) == (2, 1)
    assert "no earlier" in agent.expect_refusal("rollback_version")


@only_sqlite
@pytest.mark.parametrize("label", ["\u200b", "\u3164", ".", "Accept\u200b all!"])
def test_a_refusal_that_cannot_be_told_stops_a_publish(agent, label):
    agent.add_site()
    agent("update_banner", changes={"texts": {"en": {"accept": "Accept all", "reject": label}}}, confirm=True)
    assert agent("push_config", environment="production")["blocked"]
