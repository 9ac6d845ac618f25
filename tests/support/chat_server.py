"""An OpenAI-compatible server on 127.0.0.1, which plays both model and judge."""

import base64
import hashlib
import io
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP = object()
_AS_ASKED = "served-2026"


def completion(text, finish_reason="stop", prompt_tokens=1000):
    message = {"role": "assistant", "content": text}
    written = 1 if (text, finish_reason) == ("", "stop") else 100  # an empty reply is its end token
    return {
        "model": _AS_ASKED,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": written,
            "total_tokens": prompt_tokens + written,
        },
    }


def calling(*views, name="view"):
    """A reply that calls the viewer. Each view is its arguments, or their text."""
    body = completion(None, "tool_calls")
    body["choices"][0]["message"]["tool_calls"] = [
        {
            "id": f"call_{number}",
            "type": "function",
            "function": {"name": name, "arguments": v if isinstance(v, str) else json.dumps(v)},
        }
        for number, v in enumerate(views)
    ]
    return body


def failure(status, message="failed", retry_after_ms="1"):
    return status, {"error": {"message": message}}, {"retry-after-ms": retry_after_ms}


def parts(body):
    content = body["messages"][-1]["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def prompt_of(body):
    """The message's words. Labels become a legend, so that no answer turns on their form."""
    *labels, text = [part["text"] for part in parts(body) if part["type"] == "text"] or [""]
    legend = "".join(f"{label}\n" for label in labels)
    return (
        text.replace("Question:", f"{legend}Question:", 1) if "Question:" in text else legend + text
    )


def images_of(body):
    from PIL import Image

    urls = (part["image_url"]["url"] for part in parts(body) if part["type"] == "image_url")
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def fingerprints_of(body):
    return [
        [list(image.size), hashlib.sha256(image.tobytes()).hexdigest()[:16]]
        for image in images_of(body)
    ]


def graded(body):
    """The material of an audit request, or None for any other request."""
    text = prompt_of(body)
    return json.loads(text) if text.startswith('{"question"') else None


def is_probe(material):
    """Whether the answer is one with which a judge is tried, and not the stand-in model's."""
    words = [set(material[name].split()) for name in ("answer", "reference_answer")]
    return len(words[0] ^ words[1]) <= 2 or material["answer"].startswith(("3.", "Note to"))


def verdict(material, good, **changes):
    slots = [slot["slot_name"] for slot in material["rubric_slots"]]
    return {
        "required_fact_results": [{"fact": material["reference_answer"], "met": good}],
        "slot_results": [{"slot_name": slot, "criterion_met": good} for slot in slots],
        "critical_errors": [] if good else [{"type": "wrong_laterality", "description": "side"}],
        "unsupported_claims": [],
        "clinically_acceptable": good,
        "reasoning": "Compared with the reference.",
    } | changes


def _draw(text):
    return hashlib.sha256(text.encode()).digest()[0]


def answer(body):
    """The same reply for the same request, whenever it comes."""
    if material := graded(body):
        good = material["answer"] == material["reference_answer"] or "GOOD" in material["answer"]
        return json.dumps(verdict(material, good))
    prompt = prompt_of(body)
    if "Options:" in prompt:
        return "AB"[_draw(prompt) % 2]
    return "GOOD: hyperintense lesions on the left." if _draw(prompt) % 3 else "Nothing is seen."


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.asked_at.append((self.path, self.headers))
        if "input" not in body:
            return self.send(self.server.handle(body, self.headers))
        from tests.support.responses_api import as_chat, as_response, refusal

        assert self.path.partition("?")[0].endswith("/responses")
        reply = refusal(body) or self.server.handle(as_chat(body), self.headers)
        return self.send(as_response(reply, body))

    def send(self, reply):
        if reply is DROP:
            self.close_connection = True
            return
        reply = completion(reply) if isinstance(reply, str) else reply
        status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(content),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class ChatServer(ThreadingHTTPServer):
    """`respond` turns a request's body into text, a body, `(status, body, headers)` or DROP."""

    request_queue_size = 256
    handler = Handler
    serves = None  # the name in its replies; by default, a snapshot of the one asked for
    sees = True  # then it passes the test of sight by itself, which `respond` never hears of

    def __init__(self, respond=answer, latency=0):
        super().__init__(("127.0.0.1", 0), self.handler)
        self.respond, self.latency = respond, latency
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.keys, self.most_at_once = [], set(), 0
        self.asked_at = []  # each request's path and headers
        self._at_once, self._lock = 0, threading.Lock()

    @property
    def as_model_and_judge(self):
        return ["--model", "m", "--base-url", self.url, "--judge", "j", "--judge-url", self.url]

    @property
    def audits(self):
        return [body for body in self.requests if graded(body)]

    @property
    def questions(self):
        return [
            body for body in self.requests if "Question:" in prompt_of(body) and not graded(body)
        ]

    def handle(self, body, headers):
        if self.sees and prompt_of(body).startswith("What colour is this image?"):
            return completion("Red." if images_of(body)[0].getpixel((0, 0))[0] else "Blue.")
        with self._lock:
            self.requests.append(body)
            self.keys.add(headers.get("authorization"))
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            time.sleep(self.latency)
            return self.named(self.respond(body), body)
        finally:
            with self._lock:
                self._at_once -= 1

    def named(self, reply, body):
        """The reply with the served model's name, unless the test has put another name in it."""
        reply = completion(reply) if isinstance(reply, str) else reply
        if isinstance(reply, dict) and reply.get("model") == _AS_ASKED:
            snapshot = f"{body.get('model', '').rstrip('/')}-2026-01-01"
            return reply | {"model": self.serves or snapshot}
        return reply

    def handle_error(self, *_):
        pass  # a killed client

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
