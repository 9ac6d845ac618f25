"""A made-up data set in the layout of open-ms, and a server on 127.0.0.1 that offers its files."""

import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from braintrace_eval.sources.open_ms import files
from tests.support.planting import Ball, egg, like, moved, save_as, turn, with_balls

_ITK = """#Insight Transform File V1.0
#Transform 0
Transform: MatrixOffsetTransformBase_double_3_3
Parameters: {}
FixedParameters: 0 0 0
"""
_LPS = np.diag([-1.0, -1, 1, 1])
STABLE = [Ball((25, 30, 1), 9), Ball((-25, -30, 11), 9)]
NEW = [Ball((-25, 25, -9), 9), Ball((25, -25, -9), 9)]


def write_data_set(root, patients=("01", "02")):
    """Each patient has two stable and two new lesions, and lies differently at the first visit."""
    head = egg()
    for at, number in enumerate(patients):
        raw, common = (root / f"longitudinal/{f}/patient{number}" for f in ("raw", "coregistered"))
        to_scans = turn((2 + at, -3, 5), (6, -9, 4)), np.eye(4)
        for visit, (balls, to_scan) in enumerate(
            zip((STABLE, STABLE + NEW), to_scans, strict=True), 1
        ):
            save_as(
                moved(with_balls(head, balls)[0], to_scan),
                raw / f"study{visit}_FLAIR.nii.gz",
                "LPS",
            )
            in_lps = _LPS @ to_scan @ _LPS
            numbers = " ".join(map(str, [*in_lps[:3, :3].ravel(), *in_lps[:3, 3]]))
            (raw / f"study{visit}_FLAIR_to_common_space.txt").write_text(_ITK.format(numbers))
        save_as(with_balls(head, NEW)[1], raw / "gt.nii.gz", "LPS")
        save_as(like(head, head.get_fdata() > 0), common / "brainmask.nii.gz", "LPS")
    days = "".join(f"{int(number)},{100 + int(number)}\n" for number in patients)
    (root / "longitudinal/patient_info.csv").write_text(f"patient_id,days_between_studies\n{days}")
    return root


def pin(monkeypatch, root):
    """Makes the files in `root` the whole published data set."""
    names = sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
    table = {name: files.blob_id((root / name).read_bytes()) for name in names}
    monkeypatch.setattr(files, "pinned", lambda: table)
    return table


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/pinned/")
        self.server.asked.append(name)
        if not (path := self.server.root / name).is_file():
            self.send_error(404)
            return
        content = path.read_bytes()
        sent = self.server.tamper(name, content)
        self.send_response(200)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


class FileServer(ThreadingHTTPServer):
    """`tamper` gives the bytes to send for a file. Fewer than all make a broken connection."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.asked, self.tamper = root, [], lambda name, content: content
        self.url = f"http://127.0.0.1:{self.server_port}/pinned"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # a killed client
