"""A scripted model on loopback, speaking the Anthropic, Gemini and OpenAI APIs, for real clients to talk to offline.

It is also the clients' proxy, and forwards nothing.
"""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REFUSAL = json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": "No."}})


def say(text):
    return {"type": "text", "text": text}


def tool(name, /, **given):
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:24]}", "name": name, "input": given}


def freeform_tool(name, text):
    """A call whose input is plain text, as Codex's `apply_patch` takes."""
    return {**tool(name), "input": text}


def data_lines(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def anthropic_block(index, block):
    if block["type"] == "text":
        head, delta = say(""), {"type": "text_delta", "text": block["text"]}
    else:
        head, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    return [
        {"type": "content_block_start", "index": index, "content_block": head},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    ]


def anthropic_events(blocks, request):
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": request["model"]}
    stop = "end_turn" if blocks[-1]["type"] == "text" else "tool_use"
    events = [
        {
            "type": "message_start",
            "message": {**message, "content": [], "usage": {"input_tokens": 100, "output_tokens": 5}},
        },
        *(event for index, block in enumerate(blocks) for event in anthropic_block(index, block)),
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def gemini_part(block):
    if block["type"] == "text":
        return {"text": block["text"]}
    return {"functionCall": {"name": block["name"], "args": block["input"]}}


def gemini_events(blocks, _request):
    candidate = {"content": {"role": "model", "parts": list(map(gemini_part, blocks))}, "finishReason": "STOP"}
    return data_lines([{"candidates": [candidate]}])


def responses_item(block):
    if block["type"] == "text":
        content = [{"type": "output_text", "text": block["text"]}]
        return {"type": "message", "role": "assistant", "id": f"msg_{uuid.uuid4().hex}", "content": content}
    if isinstance(block["input"], str):
        return {"type": "custom_tool_call", "call_id": block["id"], "name": block["name"], "input": block["input"]}
    arguments = json.dumps(block["input"])
    item = {"type": "function_call", "call_id": block["id"], "name": block["name"], "arguments": arguments}
    if "namespace" in block:
        item["namespace"] = block["namespace"]
    return item


def responses_events(blocks, _request):
    """OpenAI's Responses API, which Codex speaks."""
    response = {"id": f"resp_{uuid.uuid4().hex}"}
    usage = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105}
    events = [
        {"type": "response.created", "response": response},
        *({"type": "response.output_item.done", "item": responses_item(block)} for block in blocks),
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]
    return data_lines(events)


def completions_call(index, block):
    function = {"name": block["name"], "arguments": json.dumps(block["input"])}
    return {"index": index, "id": block["id"], "type": "function", "function": function}


def completions_events(blocks, request):
    """OpenAI's Chat Completions API, which Copilot CLI speaks."""
    if blocks[0]["type"] == "text":
        stop, delta = "stop", {"content": blocks[0]["text"]}
    else:
        stop, delta = "tool_calls", {"tool_calls": [completions_call(*numbered) for numbered in enumerate(blocks)]}
    chunk = {"id": uuid.uuid4().hex, "created": 1, "model": request["model"], "object": "chat.completion.chunk"}
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105}
    events = [
        {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": stop}], "usage": usage},
    ]
    return data_lines(events) + "data: [DONE]\n\n"


APIS = {  # by how the request's path ends
    "/v1/messages": anthropic_events,
    ":streamGenerateContent": gemini_events,
    "/v1/responses": responses_events,
    "/v1/chat/completions": completions_events,
}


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
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        render = next((render for ending, render in APIS.items() if path.endswith(ending)), None)
        if not render:
            return self.refuse()
        step = self.server.next_step(body.decode())
        if isinstance(step, int):
            return self.answer(step, REFUSAL)
        return self.answer(200, render(step if isinstance(step, list) else [step], json.loads(body)))


class Model(ThreadingHTTPServer):
    """`script` has one step per turn.

    A step is a block, a list of parallel calls, an HTTP error status, or a function of the request that gives one.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.seen = [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def next_step(self, request):
        """A request that offers no tools is one of the client's own, such as for a summary, and takes no step."""
        self.seen.append(request)
        if not self.script or not json.loads(request).get("tools"):
            return say("OK")
        step = self.script.pop(0)
        return step(request) if callable(step) else step

    def handle_error(self, *_):
        """A client that a test has killed no longer listens."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
