"""This module has local chat servers for the benchmarks, which delay each reply by a set time."""

import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def verdict(body: bytes) -> str:
    """Reply to a judge's request with a verdict that passes only the reference answer.

    Such a judge passes its trial.
    """
    asked = json.loads(body)["messages"][-1]["content"]
    material = json.loads(asked) if asked.startswith("{") else {}
    slots = material.get("rubric_slots", [])
    met = material.get("answer") == material.get("reference_answer")
    return json.dumps(
        {
            "required_fact_results": [{"fact": "The lesion is larger.", "met": met}],
            "slot_results": [{"slot_name": s["slot_name"], "criterion_met": met} for s in slots],
            "critical_errors": [],
            "unsupported_claims": [],
            "clinically_acceptable": met,
            "reasoning": "The answer was compared with the reference. " * 10,
        }
    )


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, respond: Callable[[bytes], str], latency: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond, self.latency = respond, latency
        self.replied_at: list[float] = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        due = time.perf_counter() + self.server.latency
        text = self.server.respond(self.rfile.read(int(self.headers["content-length"])))
        reply = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
        time.sleep(max(0, due - time.perf_counter()))
        self.send_response(200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())
        self.server.replied_at.append(time.perf_counter())

    def log_message(self, *_: object) -> None:
        pass
