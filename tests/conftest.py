import atexit
import contextlib
import io
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock

# Before any library reads them: no test reaches the Hub or OpenAI, or the user's cache.
_HOME = tempfile.mkdtemp(prefix="braintrace-tests-")
atexit.register(shutil.rmtree, _HOME, ignore_errors=True)
for _name in [
    name for name in os.environ if name.startswith(("BRAINTRACE_", "OPENAI_", "ANTHROPIC_"))
]:
    del os.environ[_name]
os.environ.setdefault("REAL_HF_HOME", os.environ.get("HF_HOME", "~/.cache/huggingface"))
os.environ |= {"HF_HOME": _HOME, "HF_HUB_OFFLINE": "1", "HF_EVALUATE_OFFLINE": "1"}
if not os.environ.get("REAL_MODELS"):  # each client would load every certificate, and use none
    os.environ.pop("SSL_CERT_FILE", None)
    os.environ["SSL_CERT_DIR"] = _HOME

from braintrace_eval.cli import main  # noqa: E402
from braintrace_eval.core.progress import log  # noqa: E402
from tests.support.chat_server import ChatServer  # noqa: E402
from tests.support.commands import python  # noqa: E402
from tests.support.computers import BROWSERS, Computer  # noqa: E402
from tests.support.data import World  # noqa: E402
from tests.support.pages import DESKTOP  # noqa: E402

SHARED = Path(__file__).parents[2] / "shared"


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "computer", "demo", "sample"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _quick(request, monkeypatch):
    """Only slow tests wait for the disk, and draw a comparison's figures, which takes seconds."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(os, "fsync", lambda _: None)
        monkeypatch.setattr("braintrace_eval.workflows.compare.write_plots", lambda *_: {})


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "sample").is_dir():
        pytest.skip("the real scans and judge traces are other people's data, and are not here")
    return SHARED


@pytest.fixture(scope="session")
def sample(shared, tmp_path_factory):
    """Real scans in MR-RATE's zip layout, and the pixels that the authors' renderer gives."""
    world = World(tmp_path_factory.mktemp("sample"))
    python(shared / "sample" / "build.py", world.root)
    world.items, world.scans = world.root / "release", world.root / "mr-rate"
    world.expected = json.loads((shared / "sample" / "expected" / "images.json").read_text())
    return world


@pytest.fixture
def world(tmp_path, monkeypatch):
    """Empty until filled. Commands find it through the environment."""
    made = World(tmp_path)
    for name, value in made.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return made


@pytest.fixture
def server():
    with ChatServer() as running:
        yield running


@pytest.fixture
def provider():
    from tests.support.provider_server import ProviderServer

    with ProviderServer() as running:
        yield running


@pytest.fixture(scope="session")
def braintrace():
    """Runs the command in this process, checks its exit code, and returns all that it printed."""

    def run(*arguments, expect=0):
        printed = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
        with (
            mock.patch.object(sys, "argv", ["braintrace", *map(str, arguments)]),
            mock.patch.multiple(log, handlers=[], propagate=True),
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
            pytest.raises(SystemExit) as ended,
        ):
            main()
        text = printed.buffer.getvalue().decode()
        assert ended.value.code == expect, text
        return text

    return run


@pytest.fixture(scope="session")
def demo(braintrace, tmp_path_factory):
    """Build the demo once for all of pytest's workers. Tests may add only to its cache."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    world, printed = World(base / "demo"), base / "demo.txt"
    world.scans = world.root / "mr-rate"
    with FileLock(base / "demo.lock"):
        if not printed.exists():
            printed.write_text(braintrace("demo", "--out", world.root))
    world.printed = printed.read_text()
    return world


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A page of headless Chromium. The test fails on a console error or a network request."""
    tab, faults = browser.new_page(offline=True, viewport=DESKTOP), []
    local = ("file:", "data:", "http://127.0.0.1:")
    tab.set_default_timeout(15_000)
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield tab
    tab.close()
    assert faults == []


@pytest.fixture(params=BROWSERS)
def computer(request, tmp_path):
    """Makes a computer with Chromium, or with Firefox, each with its own storage and downloads."""
    made = []

    def another():
        made.append(Computer(request.param, tmp_path / f"computer-{len(made)}"))
        return made[-1]

    yield another
    for each in made:
        each.shut_down()
