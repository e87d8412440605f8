"""A scripted model on loopback, speaking the Anthropic and Gemini APIs, for real clients to talk to offline.

It is also the clients' proxy, and forwards nothing.
"""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def say(text):
    return {"type": "text", "text": text}


def tool(name, **given):
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:24]}", "name": name, "input": given}


def anthropic_events(block, request):
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": request["model"]}
    if block["type"] == "text":
        stop, head, delta = "end_turn", say(""), {"type": "text_delta", "text": block["text"]}
    else:
        stop, head = "tool_use", {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    events = [
        {
            "type": "message_start",
            "message": {**message, "content": [], "usage": {"input_tokens": 100, "output_tokens": 5}},
        },
        {"type": "content_block_start", "index": 0, "content_block": head},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def gemini_events(block):
    part = (
        {"text": block["text"]}
        if "text" in block
        else {"functionCall": {"name": block["name"], "args": block["input"]}}
    )
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return f"data: {json.dumps({'candidates': [candidate]})}\n\n"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body="{}"):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if status == 200 else "application/json")
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def refuse(self):
        self.answer(403)

    do_CONNECT = do_GET = do_HEAD = refuse

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.path.partition("?")[0]
        if path != "/v1/messages" and not path.endswith(":streamGenerateContent"):
            return self.refuse()
        request, model = json.loads(body), self.server
        model.seen.append(body.decode())
        step = model.script.pop(0) if model.script and request.get("tools") else say("OK")
        step = step(body.decode()) if callable(step) else step
        if isinstance(step, int):
            return self.answer(
                step, json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": "No."}})
            )
        return self.answer(200, anthropic_events(step, request) if "model" in request else gemini_events(step))


class Model(ThreadingHTTPServer):
    """`script` has one step per turn: a block, an HTTP error status, or a function of the request that gives either."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.seen = [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def handle_error(self, *_):
        """A client that a test has killed no longer listens."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
