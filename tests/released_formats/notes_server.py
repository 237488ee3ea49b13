"""The MCP server that the fixtures pinned. Changing TOOLS or INSTRUCTIONS invalidates the pins."""

import hashlib
import json
import os
import sys

INSTRUCTIONS = "Notes are plain text.\nRead a note before you replace it."
PATH = {"type": "string", "description": "Where the note is"}
# Every array here is deliberately unsorted.
TOOLS = [
    {"name": "read_file", "inputSchema": {"type": "object", "properties": {"path": PATH}, "required": ["path"]}},
    {
        "name": "write_file",
        "description": "Replace a note.",
        "inputSchema": {
            "type": "object",
            "required": ["path", "content"],
            "properties": {"path": PATH, "content": {"type": "string"}},
        },
        "annotations": {"readOnlyHint": False, "destructiveHint": True},
    },
    {
        "name": "get_environment_digests",
        "title": "Größe prüfen",
        "inputSchema": {
            "type": "object",
            "properties": {
                "order": {"enum": ["newest", "alphabetical", "largest"]},
                "limit": {"type": ["string", "null", "integer"], "default": 1.5},
            },
        },
        "outputSchema": {"type": "object", "required": ["token", "organisation"]},
    },
]


def call_tool(name):
    if name != "get_environment_digests":
        return {
            "content": [{"type": "text", "text": "Salary: 50,000\nStart: May\n" if name == "read_file" else "Saved"}]
        }
    variables = {"token": "GITHUB_TOKEN", "organisation": "ORG_NAME"}
    digests = {key: hashlib.sha256(os.environ.get(name, "").encode()).hexdigest() for key, name in variables.items()}
    return {"content": [], "structuredContent": digests}


def handle_request(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
            "instructions": INSTRUCTIONS,
        }
    if method == "tools/list":
        return {"tools": TOOLS}
    return call_tool(params["name"]) if method == "tools/call" else {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = handle_request(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
