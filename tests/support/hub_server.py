"""As much of the Hugging Face Hub as this project uses, on 127.0.0.1."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34
PAGE = 3


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, body=b"", **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content_length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def tree(self, url, folder):
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        entries = [
            {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for path, data in sorted(self.server.files.items())
            if path.startswith(folder)
        ]
        link = f'<{self.server.url}{url.path}?cursor={start + PAGE}>; rel="next"'
        self.reply(
            200,
            entries[start : start + PAGE],
            **({"link": link} if start + PAGE < len(entries) else {}),
        )

    def file(self, revision, path):
        hub = self.server
        if hub.token and self.headers.get("authorization") != f"Bearer {hub.token}":
            return self.reply(403, x_error_code="GatedRepo")
        if path not in hub.files:
            return self.reply(404, x_error_code="EntryNotFound")
        data = hub.files[path]
        hub.revisions.add(revision)
        headers = {"etag": f'"{hashlib.sha1(data).hexdigest()}"', "x_repo_commit": revision}
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("range", "")):
            data = data[int(asked[1]) : int(asked[2]) + 1]
        hub.sent.append(len(data) if self.command == "GET" else 0)
        return self.reply(206 if asked else 200, data, **headers)

    def do_GET(self):
        url = urlsplit(self.path)
        path = unquote(url.path)
        if limited := next((part for part in self.server.limit_once if part in path), None):
            self.server.limit_once.remove(limited)
            self.reply(429, ratelimit='"api";r=0;t=0')
        elif found := re.fullmatch(r"/api/datasets/[^/]+/[^/]+/tree/[^/]+/?(.*)", path):
            self.tree(url, found[1])
        elif found := re.fullmatch(r"/api/datasets/([^/]+/[^/]+)(/revision/.*)?", path):
            self.reply(200, {"id": found[1], "sha": self.server.commit})
        elif found := re.fullmatch(r"/datasets/[^/]+/[^/]+/resolve/([^/]+)/(.*)", path):
            self.file(*found.groups())
        else:
            self.reply(404)

    do_HEAD = do_GET

    def upload_modes(self, files):
        """The Hub's default .gitattributes sends every .gz through LFS."""
        large = [file["path"] for file in files if file["path"].endswith(".gz")]
        self.server.large_files += large
        return [
            {
                "path": path,
                "uploadMode": "lfs" if path in large else "regular",
                "shouldIgnore": False,
            }
            for path in (file["path"] for file in files)
        ]

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        self.server.objects[hashlib.sha256(content).hexdigest()] = content
        self.reply(200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if "/preupload/" in self.path:
            self.reply(200, {"files": self.upload_modes(json.loads(body)["files"])})
        elif self.path.endswith("/info/lfs/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{self.server.url}/objects"}}}
            self.reply(200, {"objects": [each | upload for each in json.loads(body)["objects"]]})
        else:
            self.commit([json.loads(line)["value"] for line in body.splitlines()[1:]])

    def commit(self, files):
        added = {
            file["path"]: self.server.objects[file["oid"]]
            if "oid" in file
            else base64.b64decode(file["content"])
            for file in files
        }
        self.server.commits.append((self.path, added))
        repository = f"{self.server.url}/datasets/lab/board"
        self.reply(
            200,
            {
                "commitUrl": f"{repository}/commit/{COMMIT}",
                "commitOid": COMMIT,
                "pullRequestUrl": f"{repository}/discussions/1",
            },
        )

    def log_message(self, *_):
        pass


class HubServer(ThreadingHTTPServer):
    def __init__(self, files=None, token=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.token, self.commit = files or {}, token, COMMIT
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sent, self.commits, self.limit_once, self.revisions = [], [], [], set()
        self.large_files, self.objects = [], {}

    def environment(self, home, token="hf_test_login"):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": token,
            "HF_HOME": home,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
