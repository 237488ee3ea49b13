"""The preset for the hosted CookieCrumbs service, with a stand-in for the vendor's server."""

import sys

from doorlatch_core.policy.classifier.presets import find_preset
from doorlatch_core.settings.model import ServerSettings
from tests.support.gateway import build_server_settings, get_result_text
from tests.support.waiting import wait_until

STAND_IN = """
import os
from mcp.server import MCPServer

server = MCPServer("stand-in", log_level="CRITICAL")

@server.tool()
def update_banner(title: str, confirm: bool = False) -> str:
    if not confirm:
        return f"--- before\\n+++ after\\n@@ -1 +1 @@\\n-title: Old\\n+title: {title}\\n"
    return " ".join(os.environ[name] for name in ("COOKIECRUMBS_TOKEN", "COOKIECRUMBS_API", "MCP_CLIENT"))

server.run()
"""
SETTINGS = """preset = "cookiecrumbs"
env = { COOKIECRUMBS_TOKEN = "${secret:cookiecrumbs}", COOKIECRUMBS_API = "http://127.0.0.1:9", MCP_CLIENT = "Us" }"""


def test_the_vendors_scope_selects_the_preset_and_a_lookalike_does_not():
    assert find_preset(ServerSettings(command="npx", args=("-y", "@cookiecrumbs-eu/any@1.0"))).name == "cookiecrumbs"
    assert find_preset(ServerSettings(command="npx", args=("-y", "@cookiecrumbs-eu2/any"))) is None


def test_it_gets_its_token_and_its_diff_is_on_the_card(keyring, gateway):
    gateway.run("secret", "set", "cookiecrumbs", input="a-stand-in-token")
    gateway.start(build_server_settings("vendor", [sys.executable, "-c", STAND_IN], SETTINGS)).answer_card("y")
    wait_until(lambda: not gateway.get_daemon_status().confirmations)
    client = gateway.connect("vendor").initialize()
    assert "+title: New" in get_result_text(client.call("update_banner", {"title": "New"}))
    confirmed = client.begin_call("update_banner", {"title": "New", "confirm": True})
    gateway.expect_output("+ title: New")
    gateway.submit_choice("y")
    assert get_result_text(client.wait_for_response(confirmed)) == "[secret removed by Doorlatch] http://127.0.0.1:9 Us"
