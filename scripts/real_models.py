"""Run the sample through two small real models, converted for and served by llama.cpp.

`scripts/check-real` installs the tools and calls this script. Further flags go to `braintrace run`.
The check shows that requests, images and the verdict's schema work on a real server. The models are
far too small for their scores to mean anything.
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from huggingface_hub import snapshot_download

from braintrace_eval.cli.printing import say
from braintrace_eval.concurrency.threads import usable_cores
from braintrace_eval.runs import RunFolder
from braintrace_eval.scoring import Record

# SmolLM2-360M repeats itself in its verdicts, so this larger judge is no slower.
MODEL, JUDGE = "SmolVLM-256M-Instruct", "SmolLM2-1.7B-Instruct"
SAMPLE = Path(__file__).parents[2] / "shared" / "sample"
BRAINTRACE = (sys.executable, "-m", "braintrace_eval")

_SECONDS_TO_LOAD = 300
_LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _download(name: str, folder: Path) -> Path:
    copy = folder / name
    files = ["*.json", "*.txt", "*.safetensors"]
    snapshot_download(f"HuggingFaceTB/{name}", local_dir=copy, allow_patterns=files)
    if (processor := copy / "preprocessor_config.json").exists():
        # By default the model splits each image into 17, and an instance takes minutes on a CPU.
        whole = {"do_image_splitting": False, "size": {"longest_edge": 512}}
        processor.write_text(json.dumps(json.loads(processor.read_text()) | whole))
    return copy


def converted(tools: Path, name: str, *, vision: bool = False) -> Path:
    """Convert a model to GGUF unless that is already done, and return the file's path.

    The file has the language model, or the image encoder if `vision` is true.
    """
    target = tools / "models" / f"{'mmproj-' if vision else ''}{name}.gguf"
    if target.exists():
        return target
    say(f"Converting {target.name}")
    target.parent.mkdir(exist_ok=True)
    converter = tools / "converter"
    how = ["--mmproj", "--outtype", "f32"] if vision else ["--outtype", "q8_0"]
    with tempfile.TemporaryDirectory(dir=target.parent) as temporary:
        weights, made = _download(name, Path(temporary)), Path(temporary, target.name)
        script = converter / "llama.cpp" / "convert_hf_to_gguf.py"
        done = subprocess.run(
            [converter / "bin" / "python", script, weights, "--outfile", made, *how],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"The conversion failed:\n{done.stderr[-3000:]}")
        made.rename(target)
    return target


def _is_ready(address: str) -> bool:
    try:
        with _LOOPBACK.open(f"{address}/health", timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def served(tools: Path, name: str, *arguments: object) -> Iterator[str]:
    """Serve a model with llama.cpp on this machine during the block, and yield the URL."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [
        tools / "server" / "bin" / "llama-server",
        *("--model", converted(tools, name), "--alias", name, "--parallel", 1),
        # Both servers work at once, and llama.cpp slows tenfold when its threads share cores.
        *("--threads", max(1, usable_cores() // 2)),
        *("--host", "127.0.0.1", "--port", port, *arguments),
    ]
    address, log = f"http://127.0.0.1:{port}", tools / f"{name}.log"
    with log.open("w") as output:
        server = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + _SECONDS_TO_LOAD
        while not _is_ready(address):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The server of {name} did not start. See {log}.")
            time.sleep(0.5)
        yield f"{address}/v1"
    finally:
        server.kill()
        server.wait()


def _data_flags(tools: Path) -> list[object]:
    folder = tools / "data"
    if SAMPLE.is_dir():
        subprocess.run([sys.executable, SAMPLE / "build.py", folder / "sample"], check=True)
        return ["--items", folder / "sample/release", "--scans", folder / "sample/mr-rate"]
    say(f"There are no real scans at {SAMPLE}, so the demo's phantom stands in.")
    subprocess.run([*BRAINTRACE, "demo", "--out", folder / "demo"], check=True)
    return ["--items", folder / "demo/items", "--scans", folder / "demo/mr-rate", "--sample", 8]


def _is_closed_broad(record: Record) -> bool:
    return record.reference.closed and record.reference.config == "broad"


def _read_back(out: Path) -> None:
    """Print a run's answers and verdicts, and exit with an error if the run is not sound.

    Every instance must have an answer, and the judge must have given a verdict. The headline must
    be the parsed choice under protocol `corrected`, and must include a whole case.
    """
    run = RunFolder(out).load()
    records = run.records
    for record in records:
        say(f"\n{record.id}: {record.reference.question}\n  answer: {record.prediction!r}")
        verdict = "right" if record.correct else "wrong"
        if record.reference.closed:
            right = record.reference.gt_value
            say(f"  {verdict}: parsed as {record.parsed_choice}; expected {right}")
        else:
            say(f"  judged {verdict}")
        if record.audit:
            say(f"  judge: {record.audit.findings.model_dump_json(exclude_defaults=True)}")
    unanswered = [record.id for record in records if not record.prediction]
    if unanswered or not any(record.audit for record in records):
        sys.exit(f"Failed: there is no verdict, or these have no answer: {unanswered}.")
    chosen = [r.parsed_choice == r.reference.gt_value for r in records if _is_closed_broad(r)]
    name, leading = next(iter(run.summary.headline.items()))
    if (name, leading.value) != ("closed_broad_parsed", fmean(chosen)):
        sys.exit(f"Failed: the headline is {name}, {leading.value}, and not the parsed choice.")
    if run.info.protocol != "corrected" or "case_success" not in run.summary.headline:
        sys.exit("Failed: the run is not under protocol corrected, or has no whole case.")
    say(f"\nPassed. Read the answers above, and {out / 'report.html'}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-real", description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--judge-model", default=JUDGE, help="a chat model of HuggingFaceTB")
    parser.add_argument("--context", type=int, default=8192, help="the model's, in tokens")
    parser.add_argument("--resume", action="store_true", help="keep the last run and verdicts")
    arguments, more_flags = parser.parse_known_args()
    tools, judge = arguments.tools, arguments.judge_model
    out, cache = tools / "run", tools / "cache"
    if not arguments.resume:
        for earlier in (out, cache):
            shutil.rmtree(earlier, ignore_errors=True)
    data, encoder = _data_flags(tools), converted(tools, MODEL, vision=True)
    with (
        served(tools, MODEL, "--mmproj", encoder, "--ctx-size", arguments.context) as model_url,
        served(tools, judge, "--ctx-size", 8192) as judge_url,
    ):
        flags = [
            *("--model", MODEL, "--base-url", model_url, "--concurrency", 1),
            *("--judge", judge, "--judge-url", judge_url, "--judge-concurrency", 1),
            *("--image-cap", 1, "--max-tokens", 96, "--timeout", 1800),
            *(*data, "--cache", cache, "--out", out, *more_flags),
        ]
        command = [*BRAINTRACE, "run", *map(str, flags)]
        done = subprocess.run(command)
        if done.returncode == 2 and not RunFolder(out).replies.read():
            say("\nThe model was not asked. A judge this small fails its trial, so it is accepted.")
            done = subprocess.run([*command, "--accept-judge"])
    if done.returncode:
        sys.exit(done.returncode)
    _read_back(out)


if __name__ == "__main__":
    main()
