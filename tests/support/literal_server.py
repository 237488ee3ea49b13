"""A legacy stdio server whose every result holds NUMBERS, and whose tool result holds the request as it arrived."""

import json
import sys

NUMBERS = "[12345678901234567.89,1.10,1e400,1E2,123456789012345678901234567890]"
RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "resources": {}}},
    "tools/list": {"tools": [{"name": "get_request", "inputSchema": {"type": "object", "examples": "NUMBERS"}}]},
    "resources/list": {"resources": [{"name": "a", "uri": "note://a", "_meta": {"numbers": "NUMBERS"}}]},
    "resources/read": {"contents": [{"uri": "note://a", "text": "a", "_meta": {"numbers": "NUMBERS"}}]},
}


def main():
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            echo = {"content": [{"type": "text", "text": line}], "structuredContent": {"numbers": "NUMBERS"}}
            response = {"jsonrpc": "2.0", "id": request["id"], "result": RESULTS.get(request["method"], echo)}
            print(json.dumps(response).replace('"NUMBERS"', NUMBERS), flush=True)


if __name__ == "__main__":
    main()
