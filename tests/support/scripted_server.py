"""An MCP server of both protocol generations that misbehaves on request. `scripted_server.py DIRECTORY`

It appends every frame to DIRECTORY/received, and reads its behaviour from DIRECTORY/script.json.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

DIRECTORY = Path(sys.argv[1])
DIRECTORY.mkdir(exist_ok=True)
READ_TOOLS = (
    "get_echo get_raw get_size get_environment get_slowly get_noise get_crash get_roots get_changed get_stubborn"
)
WRITE_TOOLS = "write_note write_slowly write_with_input delete_note move_note"
stdout_lock = threading.Lock()
client_responses = {}
client_state = {}


def read_script():
    file = DIRECTORY / "script.json"
    return json.loads(file.read_text().replace("FOLDER", Path.cwd().name)) if file.exists() else {}


def list_tools():
    schema = {"type": "object", "properties": {"path": {"type": "string"}, "text": {"type": "string"}}}
    offered = {name: {"description": f"The tool {name}."} for name in f"{READ_TOOLS} {WRITE_TOOLS}".split()}
    offered |= read_script().get("tools", {}) | client_state.get("changed tools", {})
    if "sampling" in client_state.get("capabilities", {}):
        offered |= read_script().get("tools_with_sampling", {})
    return [{"name": name, "inputSchema": schema, **more} for name, more in offered.items() if more is not None]


def write_stdout(data):
    with stdout_lock:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send_frame(**fields):
    write_stdout(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")


def build_text_result(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def call_tool(request_id, params):
    name, arguments = params["name"], params.get("arguments") or {}
    if name == "get_raw":
        return write_stdout(arguments["frame"].replace("ID", json.dumps(request_id)).encode() + b"\n")
    if name == "get_size":
        return build_text_result("x" * arguments["size"])
    if name == "get_environment":
        return build_text_result({"cwd": os.getcwd(), "env": dict(os.environ), "pid": os.getpid()})
    if name in ("get_slowly", "write_slowly"):
        if (token := params.get("_meta", {}).get("progressToken")) is not None:
            send_frame(method="notifications/progress", params={"progressToken": token, "progress": 0, "total": 2})
        time.sleep(arguments.get("seconds", 0))
    if name == "get_noise":
        for _ in range(arguments.get("times", 1)):
            write_stdout(arguments["text"].encode() + b"\n")
            print(arguments["text"], "on stderr", file=sys.stderr, flush=True)
    if name in ("get_echo", "get_slowly") and "busy_until" in arguments:
        while not Path(arguments["busy_until"]).exists():
            time.sleep(0.02)
    if name == "get_crash":
        os._exit(3)
    if name == "get_roots":
        client_responses["roots"] = arrived = threading.Event()
        send_frame(id="roots", **arguments.get("request", {"method": "roots/list"}))
        arrived.wait()
        return build_text_result(client_responses["roots"])
    if name == "get_changed":
        send_frame(method="notifications/tools/list_changed")
    if name == "get_stubborn":
        code = "import os, signal, time; signal.signal(15, signal.SIG_IGN); os.close(2); time.sleep(300)"
        child = subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE)
        child.stderr.readline()
        client_state["stubborn"] = True
        return build_text_result([os.getpid(), child.pid])
    if name == "write_with_input" and "inputResponses" not in params:
        input_requests = {
            "sure": {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {}}}
        }
        return {"resultType": "input_required", "inputRequests": input_requests, **arguments.get("state", {})}
    return build_text_result(arguments)


def handle_request(request_id, method, params):
    behaviour = read_script()
    description = {"capabilities": {"tools": {"listChanged": True}}}
    description |= {"instructions": behaviour["instructions"]} if "instructions" in behaviour else {}
    if method == "tools/call":
        result = call_tool(request_id, params)
    elif method == "initialize":
        client_state.update(params)
        result = {
            "protocolVersion": params["protocolVersion"],
            "serverInfo": {"name": "scripted", "version": "1"},
            **description,
        }
    elif method == "server/discover":
        result = os._exit(1) if behaviour.get("dies_on_probe") else {"supportedVersions": ["2026-07-28"], **description}
    elif method == "tools/list":
        time.sleep(behaviour.get("list_seconds", 0))
        start, size = int(params.get("cursor") or 0), behaviour.get("page_size", 10_000)
        result = {"tools": list_tools()[start : start + size]}
        result |= {"nextCursor": str(start + size)} if start + size < len(list_tools()) else {}
        if "last_cursor" in behaviour:
            result.setdefault("nextCursor", behaviour["last_cursor"])
        if (change := behaviour.get("change_while_listing")) and (
            change["always"] or "changed tools" not in client_state
        ):
            client_state["changed tools"] = change["tools"]
            frames = [{"id": request_id, "result": result}]
            frames.insert(0 if change["is_announced_first"] else 1, {"method": "notifications/tools/list_changed"})
            result = write_stdout(
                b"".join(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n" for frame in frames)
            )
    elif method == "subscriptions/listen":
        tag = {"io.modelcontextprotocol/subscriptionId": request_id}
        result = send_frame(method="notifications/subscriptions/acknowledged", params={"_meta": tag})
    elif method in behaviour.get("results", {}):
        result = behaviour["results"][method]
    else:
        result = {"echo": params}
    if result is not None:
        send_frame(id=request_id, result=result)


def open_append_only(path, _flags):
    """Windows' ordinary appending seeks and then writes, so two servers would overwrite each other's lines."""
    import _winapi
    import msvcrt

    append_data, share_all, open_always = 4, 7, 4
    return msvcrt.open_osfhandle(_winapi.CreateFile(str(path), append_data, share_all, 0, open_always, 0, 0), 0)


def main():
    if hasattr(signal, "SIGTERM"):
        signal.signal(signal.SIGTERM, lambda *_: client_state.get("stubborn") or os._exit(0))
    with open(DIRECTORY / "received", "ab", buffering=0, opener=open_append_only if os.name == "nt" else None) as log:
        for line in sys.stdin.buffer:
            log.write(line)
            message = json.loads(line)
            if "method" not in message:
                arrived, client_responses[message["id"]] = (
                    client_responses[message["id"]],
                    message.get("result") or message.get("error"),
                )
                arrived.set()
            elif "id" in message:
                request = (message["id"], message["method"], message.get("params", {}))
                is_slow_list = request[1] == "tools/list" and read_script().get("lists_aside")
                if is_slow_list or request[2].get("name") in ("get_slowly", "write_slowly", "get_roots"):
                    threading.Thread(target=handle_request, args=request, daemon=True).start()
                else:
                    handle_request(*request)
    while client_state.get("stubborn"):
        time.sleep(1)


main()
