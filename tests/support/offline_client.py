"""Run a real AI client with no network but loopback, where a stand-in for Anthropic's Messages API listens.

`unshare -rn python offline_client.py CALLS COMMAND...`: the stand-in makes each tool call in CALLS, a JSON list of
[name, input], and then repeats the results as its answer.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CALLS = json.loads(sys.argv[1])


def generate_events(request):
    blocks = [block for turn in request["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    results = [block["content"] for block in blocks if block["type"] == "tool_result"]
    if request.get("tools") and len(results) < len(CALLS):
        name, arguments = CALLS[len(results)]
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use"
    else:
        block, delta, stop = (
            {"type": "text", "text": ""},
            {"type": "text_delta", "text": json.dumps(results)},
            "end_turn",
        )
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message | {"model": request["model"]}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


class MessagesApiHandler(BaseHTTPRequestHandler):
    """Serves the streaming Messages API."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not request.get("stream"):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in generate_events(request):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
server = ThreadingHTTPServer(("127.0.0.1", 0), MessagesApiHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
api_environment = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
sys.exit(subprocess.run(sys.argv[2:], env=os.environ | api_environment).returncode)
