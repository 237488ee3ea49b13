"""A stdio MCP server (2025-11-25) that does almost no work, so that a measurement shows the gateway alone."""

import json
import sys
from functools import cache

ROW = '{"id": 17, "path": "src/café/module.py", "note": "line one\\nline two"}\n'


def build_tool(name, is_read_only, **parameter_types):
    properties = {parameter: {"type": type_name} for parameter, type_name in parameter_types.items()}
    return {
        "name": name,
        "description": f"Benchmark tool {name}.",
        "inputSchema": {"type": "object", "properties": properties},
        "annotations": {"readOnlyHint": is_read_only},
    }


TOOLS = [
    build_tool("get_echo", True, text="string"),
    build_tool("get_blob", True, size="integer"),
    build_tool("get_length", True, text="string"),
    build_tool("query", False, sql="string"),
    *(build_tool(f"list_things_{index}", True, cursor="string", limit="integer") for index in range(36)),
]
FIXED_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
    "ping": {},
}


def encode_text_result(text):
    return json.dumps({"content": [{"type": "text", "text": text}]}, ensure_ascii=False).encode()


@cache
def encode_blob_result(size):
    return encode_text_result((ROW * (size // len(ROW) + 1))[:size])


def call_tool(name, arguments):
    if name == "get_blob":
        return encode_blob_result(arguments["size"])
    if name == "get_length":
        return encode_text_result(str(len(arguments["text"])))
    return encode_text_result(arguments.get("text") or arguments.get("sql", ""))


def encode_response_body(method, params):
    if method == "tools/call":
        return b'"result":' + call_tool(params["name"], params.get("arguments", {}))
    if method in FIXED_RESULTS:
        return b'"result":' + json.dumps(FIXED_RESULTS[method]).encode()
    return b'"error":{"code":-32601,"message":"Method not found"}'


def main():
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "id" in message and "method" in message:
            body = encode_response_body(message["method"], message.get("params", {}))
            sys.stdout.buffer.write(b'{"jsonrpc":"2.0","id":%s,%s}\n' % (json.dumps(message["id"]).encode(), body))
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
