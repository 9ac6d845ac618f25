"""Measure the memory that `run --batch --no-wait` needs to submit the whole stand-in list.

Each image file is as large as a real image. The server accepts the uploads, and keeps only their
sizes.
"""

import json
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import stand_in_scans
from measuring import braintrace
from stand_in_items import write_items

_CHUNK = 2**20
_SIZES: list[int] = []
_UPLOADS = ("/v1/files", "/v1/messages/batches")
_ANSWER = {  # the reply to the live request that precedes the first job
    "choices": [{"message": {"content": "A"}, "finish_reason": "stop"}],
    "content": [{"type": "text", "text": "A"}],
    "stop_reason": "end_turn",
}
_QUEUED = {
    "status": "in_progress",
    "processing_status": "in_progress",
    "request_counts": dict.fromkeys(("completed", "failed", "succeeded", "errored"), 0),
}


class Provider(BaseHTTPRequestHandler):
    """This fake batch API gives the same reply to every request, from either provider's client.

    The reply is valid as an answer, a file, a job or an empty list.
    """

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        reply = json.dumps({"id": f"job-{len(_SIZES)}", "data": [], **_ANSWER, **_QUEUED}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def do_POST(self) -> None:
        size = int(self.headers["content-length"])
        for start in range(0, size, _CHUNK):
            self.rfile.read(min(_CHUNK, size - start))
        if self.path in _UPLOADS:
            _SIZES.append(size)
        self.do_GET()

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as temporary,
        ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root, url = Path(temporary), f"http://127.0.0.1:{server.server_port}/v1"
        stand_in_scans.use_places_under(root)
        uids = write_items(root / "items")
        stand_in_scans.write_mr_rate(root / "mr", uids, stand_in_scans.tiny_studies(1))
        braintrace("render")
        stand_in_scans.swap_for_heavy_images(root)
        for backend, model in (("braintrace", "gpt-5.4"), ("anthropic", "claude-opus-4-6")):
            _SIZES.clear()
            flags = ("--backend", backend, "--model", model, "--base-url", url, "--judge", "none")
            measured = braintrace(
                "run", *flags, "--batch", "--no-wait", "--out", root / backend, exit_code=3
            )
            print(
                f"{model}: {len(_SIZES)} jobs, {sum(_SIZES) / 1e9:.1f} GB, the largest "
                f"{max(_SIZES) / 1e6:.1f} MB; {measured}"
            )
        server.shutdown()


if __name__ == "__main__":
    main()
