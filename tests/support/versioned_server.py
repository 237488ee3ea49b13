"""A stdio server of one protocol generation. `versioned_server.py NAME GENERATION DIRECTORY [TOOL...]`

It appends every frame to DIRECTORY/NAME.received. It exits if DIRECTORY/NAME.dead exists, and does not respond while
DIRECTORY/NAME.slow exists. GENERATION is `modern`, `legacy`, or a legacy server that ignores a modern probe (`silent`)
or exits on it (`dying`).
"""

import json
import os
import sys
import time
from pathlib import Path

NAME, GENERATION, DIRECTORY, *TOOLS = sys.argv[1:]
TOOLS += ["get_name", "write_name", f"get_{NAME}", "get_progress", "get_answer", "write_answer", "get_events"]
META = "io.modelcontextprotocol/"
IS_MODERN = GENERATION == "modern"
SERVER_DESCRIPTION = {
    "capabilities": {"tools": {"listChanged": True}, "prompts": {}, "resources": {"subscribe": True}, "logging": {}},
    "instructions": f"Use {NAME} wisely.",
}
ELICITATION_REQUEST = {
    "method": "elicitation/create",
    "params": {"message": f"{NAME} asks", "requestedSchema": {"type": "object", "properties": {}}},
}
pending_calls, subscriptions, subscribed_uris = {}, {}, set()


def send_frame(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def build_text_result(value):
    return {"content": [{"type": "text", "text": value}], "unknown": {"kept": 1}}


def notify_subscribers(method, **params):
    for subscription_id in subscriptions if IS_MODERN else [None]:
        if "uri" not in params or params["uri"] in subscriptions.get(subscription_id, subscribed_uris):
            send_frame(
                method=method,
                params=params | ({"_meta": {f"{META}subscriptionId": subscription_id}} if IS_MODERN else {}),
            )


def call_tool(request_id, params):
    name = params["name"]
    if name == "get_progress":  # and no answer
        token = params["_meta"]["progressToken"]
        return send_frame(
            method="notifications/progress", params={"progressToken": token, "progress": 1, "message": NAME}
        )
    if name.endswith("_answer") and not IS_MODERN:
        pending_calls["question"] = request_id
        return send_frame(id="question", **ELICITATION_REQUEST)
    if name.endswith("_answer") and "inputResponses" not in params:
        return {"resultType": "input_required", "inputRequests": {"q": ELICITATION_REQUEST}, "requestState": "mine"}
    if name.endswith("_answer"):
        return build_text_result(
            f"{NAME} {params['inputResponses']['q']['action']}" if params["requestState"] == "mine" else "lost"
        )
    if name == "get_task":
        return {"task": {"taskId": params["arguments"]["id"], "status": "working"}}
    if name == "get_for_ever":
        return {"resultType": "input_required", "inputRequests": {"q": ELICITATION_REQUEST}}
    if name == "get_questions":
        for number in range(params["arguments"]["count"]):
            send_frame(id=number, **ELICITATION_REQUEST)
    if name == "get_logs":
        for level in ("debug", "error"):
            send_frame(method="notifications/message", params={"level": level, "data": NAME})
    if name == "get_link":
        return {"content": [{"type": "resource_link", "name": "n", "uri": "unlisted://shared"}]}
    if name == "get_events":
        TOOLS.append(f"get_more_{NAME}")
        notify_subscribers("notifications/resources/updated", uri="note://shared")
        notify_subscribers("notifications/tools/list_changed")
    return build_text_result(f"{NAME} {name}")


def handle_request(request_id, method, params):
    uri = params.get("uri", "")
    if method == "initialize":
        return SERVER_DESCRIPTION | {
            "protocolVersion": params["protocolVersion"],
            "serverInfo": {"name": NAME, "version": "1"},
        }
    if method == "tools/call":
        return call_tool(request_id, params)
    if method == "subscriptions/listen":
        subscriptions[request_id] = params["notifications"].get("resourceSubscriptions", [])
        tag = {"_meta": {f"{META}subscriptionId": request_id}}
        return send_frame(method="notifications/subscriptions/acknowledged", params=tag)
    if method == "resources/read" and "shared" not in uri and NAME not in uri:
        return send_frame(id=request_id, error={"code": -32602, "message": "Not found"})
    if method == "resources/subscribe":
        subscribed_uris.add(uri)
    return {
        "server/discover": SERVER_DESCRIPTION | {"supportedVersions": ["2026-07-28"]},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}, "unknown": 1} for name in TOOLS]},
        "prompts/list": {"prompts": [{"name": "greet"}, {"name": f"greet_{NAME}"}]},
        "prompts/get": {"messages": [], "description": f"{NAME} {params.get('name')}"},
        "resources/list": {
            "resources": [{"name": "n", "uri": resource_uri} for resource_uri in ("note://shared", f"note://{NAME}")]
        },
        "resources/templates/list": {"resourceTemplates": [{"name": "t", "uriTemplate": f"row://{NAME}/{{id}}"}]},
        "resources/read": {"contents": [{"uri": uri, "text": f"{NAME} {uri}"}]},
        "tasks/result": build_text_result(f"{NAME} {params.get('taskId')}"),
        "completion/complete": {"completion": {"values": [NAME, params.get("ref", {}).get("name")]}},
    }.get(method, {})


def main():
    if Path(DIRECTORY, f"{NAME}.dead").exists():
        sys.exit(1)
    while Path(DIRECTORY, f"{NAME}.slow").exists():
        time.sleep(0.05)
    log = os.open(Path(DIRECTORY, f"{NAME}.received"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for line in sys.stdin:
        os.write(log, line.encode())
        message = json.loads(line)
        method, params = message.get("method"), message.get("params", {})
        if method is None:
            if message["id"] in pending_calls:
                send_frame(
                    id=pending_calls.pop(message["id"]),
                    result=build_text_result(f"{NAME} {message.get('result', {}).get('action')}"),
                )
        elif "id" not in message:
            subscriptions.pop(params.get("requestId"), None)
        elif (f"{META}protocolVersion" in params.get("_meta", {})) != IS_MODERN:
            if GENERATION == "dying":
                sys.exit(1)
            if GENERATION != "silent":
                send_frame(id=message["id"], error={"code": -32022 if IS_MODERN else -32601, "message": "Wrong era"})
        elif (result := handle_request(message["id"], method, params)) is not None:
            send_frame(
                id=message["id"],
                result=({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if IS_MODERN else {}) | result,
            )


main()
