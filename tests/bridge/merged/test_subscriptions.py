"""Change notifications through the merged server, for each pair of protocol generations."""

import pytest

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import (
    ACKNOWLEDGED,
    CANCELLED,
    LISTEN,
    RESOURCE_UPDATED,
    SUBSCRIPTION_ID_KEY,
    TOOLS_CHANGED,
)
from doorlatch_bridge.protocol.handshake import MAX_SUBSCRIPTIONS
from tests.bridge.merged.conversations import MergedPlaybook
from tests.support.playbook import (
    Capture,
    Containing,
    FromClient,
    FromServer,
    ToClient,
    ToServer,
    build_cancellation,
    build_result,
)

PROMPTS_CHANGED = "notifications/prompts/list_changed"


@pytest.fixture
def legacy():
    """A legacy client, with the legacy server `notes` and the modern server `files`."""
    with MergedPlaybook(modern_servers=["files"]) as playbook:
        yield playbook.start()
        playbook.verify()


@pytest.fixture
def modern():
    """A modern client, with the same servers."""
    with MergedPlaybook(is_modern_client=True, modern_servers=["files"]) as playbook:
        yield playbook.start()
        playbook.verify()


def ResourceUpdates(uri):
    return FromServer(frames.build_notification(RESOURCE_UPDATED, {"uri": uri}))


def test_a_legacy_subscription_is_forwarded_and_updates_carry_the_exposed_uri(legacy):
    exposed_uri = "doorlatch://server/notes/shared://readme"
    (
        legacy
        >> legacy.Request(1, "resources/subscribe", uri=exposed_uri)
        << ToServer(server="notes", id=(upstream_id := Capture()), params={"uri": "shared://readme"})
        >> FromServer(build_result(upstream_id.value, {}))
        << ToClient(id=1, error=None)
        >> ResourceUpdates("shared://readme#title")
        << ToClient(method=RESOURCE_UPDATED, params={"uri": f"{exposed_uri}#title"})
        >> ResourceUpdates("notes://index")
        >> legacy.Request(2, "resources/unsubscribe", uri=exposed_uri)
        << ToServer(method="resources/unsubscribe", id=upstream_id, params={"uri": "shared://readme"})
        >> FromServer(build_result(upstream_id.value, {}))
        << ToClient(id=2, error=None)
        >> ResourceUpdates("shared://readme")
    )


def test_a_legacy_subscription_extends_the_listen_request_at_a_modern_server(legacy):
    files = legacy.servers["files"]
    (
        legacy
        >> legacy.Request(1, "resources/subscribe", uri="files://index")
        << ToServer(server="files", method=CANCELLED, params={"requestId": files.subscriptions[0]["id"]})
        << ToClient(id=1, error=None)
        >> FromServer(files.build_tagged_notification(RESOURCE_UPDATED, uri="files://index"), "files")
        << ToClient(method=RESOURCE_UPDATED, params={"uri": "files://index", "_meta": {SUBSCRIPTION_ID_KEY: None}})
    )
    assert files.subscriptions[-1]["params"]["notifications"]["resourceSubscriptions"] == ["files://index"]


def test_a_modern_servers_list_change_reaches_a_legacy_client_untagged(legacy):
    notification = legacy.servers["files"].build_tagged_notification(PROMPTS_CHANGED)
    legacy >> FromServer(notification, "files") << ToClient(method=PROMPTS_CHANGED, params=None)


def test_a_list_change_reaches_only_the_matching_subscriptions_of_a_modern_client(modern):
    (
        modern
        >> FromServer(frames.build_notification(PROMPTS_CHANGED))
        >> modern.Request("tools", LISTEN, notifications={"toolsListChanged": True})
        << ToClient(method=ACKNOWLEDGED, params={"_meta": {SUBSCRIPTION_ID_KEY: "tools"}})
        >> modern.Request("prompts", LISTEN, notifications={"promptsListChanged": True})
        << ToClient(method=ACKNOWLEDGED, params={"_meta": {SUBSCRIPTION_ID_KEY: "prompts"}})
        >> FromServer(frames.build_notification(PROMPTS_CHANGED))
        << ToClient(method=PROMPTS_CHANGED, params={"_meta": {SUBSCRIPTION_ID_KEY: "prompts"}})
        >> FromServer(modern.servers["files"].build_tagged_notification(TOOLS_CHANGED), "files")
        << ToClient(method=TOOLS_CHANGED, params={"_meta": {SUBSCRIPTION_ID_KEY: "tools"}})
        >> FromClient(build_cancellation("prompts"))
        >> FromServer(frames.build_notification(PROMPTS_CHANGED))
    )


def test_modern_subscriptions_share_one_legacy_subscription_until_the_last_is_cancelled(modern):
    notification_filter = {"resourceSubscriptions": ["notes://index"]}
    (
        modern
        >> modern.Request("first", LISTEN, notifications=notification_filter)
        << ToServer(server="notes", method="resources/subscribe", id=(upstream_id := Capture()))
        >> FromServer(build_result(upstream_id.value, {}))
        << ToClient(method=ACKNOWLEDGED, params={"notifications": notification_filter})
        >> modern.Request("second", LISTEN, notifications=notification_filter)
        << ToClient(method=ACKNOWLEDGED)
        >> FromClient(build_cancellation("first"))
        >> ResourceUpdates("notes://index")
        << ToClient(method=RESOURCE_UPDATED, params={"_meta": {SUBSCRIPTION_ID_KEY: "second"}})
        >> FromClient(build_cancellation("second"))
        << ToServer(server="notes", method="resources/unsubscribe", params={"uri": "notes://index"})
    )


def test_a_subscription_to_too_many_resources_is_rejected(modern):
    uris = [f"notes://item/{index}" for index in range(MAX_SUBSCRIPTIONS + 1)]
    (
        modern
        >> modern.Request(1, LISTEN, notifications={"resourceSubscriptions": uris})
        << ToClient(id=1, error={"message": Containing(f"at most {MAX_SUBSCRIPTIONS}")})
    )
