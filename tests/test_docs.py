"""The guides' commands, on the demo's cohort; and what in the docs must follow the code."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from write_reference import command_reference

from braintrace_eval.analysis.figures import AXES
from braintrace_eval.sources.open_ms import files
from tests.support.commands import python
from tests.support.data import read_jsonl, write_jsonl
from tests.support.open_ms import FileServer, pin, write_data_set
from tests.support.provider_server import ProviderServer

ROOT = Path(__file__).parents[1]
EVERY_PAGE = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [
    page
    for page in EVERY_PAGE
    if re.search("```(sh|python)", page.read_text())
    and page.stem not in ("CONTRIBUTING", "dataset_card")
]
# A comment before a block says that it cannot be run, or which exit code it has.
BLOCK = re.compile(
    r"^(<!-- not run: .+ -->\n)?(?:<!-- exits with (\d) -->\n)?```(\w+)\n((?s:.*?))^```",
    re.MULTILINE,
)
MODULES = {"inspect": "inspect_ai._cli.main", "lm_eval": "lm_eval"}


def numbers_aside(text):
    return re.sub(r"[\d,.]*\d", "N", " ".join(text.split()))


@pytest.fixture(scope="module")
def finished_runs(demo, braintrace, tmp_path_factory):
    """The two that the later pages start from, and their server."""
    folder = tmp_path_factory.mktemp("guides")
    with ProviderServer() as server:
        for name in ("gpt", "qwen"):
            places = [f"--{setting}={place}" for setting, place in demo.places.items()]
            flags = [*server.as_model_and_judge, "--model", name, "--config", "3D", *places]
            braintrace("run", *flags, "--out", folder / name)
        yield folder, server


@pytest.fixture(scope="module")
def public_scans(tmp_path_factory):
    with FileServer(write_data_set(tmp_path_factory.mktemp("open-ms"))) as server:
        yield server


@pytest.mark.parametrize("guide", PAGES, ids=lambda page: f"{page.parent.name}-{page.stem}")
def test_a_guide_works_as_typed(
    guide, demo, finished_runs, public_scans, braintrace, tmp_path, monkeypatch
):
    runs, provider = finished_runs
    pin(monkeypatch, public_scans.root)
    monkeypatch.setattr(files, "URL", public_scans.url)
    monkeypatch.chdir(tmp_path)
    Path("braintrace-demo").symlink_to(demo.root)
    shutil.copytree(runs, "runs")
    records = read_jsonl(runs / "gpt/records.jsonl")
    write_jsonl(Path("predictions.jsonl"), [{"id": r["id"], "text": "A"} for r in records])
    settings = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "x", "XDG_DATA_HOME": tmp_path}
    for name, value in (settings | {"BRAINTRACE_CACHE": demo.cache}).items():
        monkeypatch.setenv(name, str(value))

    def run(program, *words, expect):
        if program == "export":
            for word in words:
                monkeypatch.setenv(*word.split("=", 1))
            return ""
        if program == "unset":
            monkeypatch.delenv(*words)
            return ""
        if program == "braintrace":
            return demo.printed if words == ("demo",) else braintrace(*words, expect=expect)
        return python("-m", MODULES[program], *words).stdout

    def run_block(block, expect=0):
        lines = block.replace("\\\n", " ").splitlines()
        return "".join(run(*shlex.split(line, comments=True), expect=expect) for line in lines)

    *_, demo_settings = BLOCK.findall((ROOT / "docs/tutorial.md").read_text())[-1]
    if guide.stem not in ("README", "tutorial"):  # these two must work with nothing set
        run_block(demo_settings)
    printed, names = "", {}
    text = guide.read_text().replace("http://localhost:8000/v1", provider.url)
    for not_run, exit_code, language, block in BLOCK.findall(text):
        if language == "text":
            for line in block.splitlines():
                assert numbers_aside(line) in numbers_aside(printed)
        elif language == "yaml" and guide.stem == "studies" and not not_run:
            Path("study.yaml").write_text(block)
        elif language == "python" and not not_run:
            exec(block, names)
        elif language == "sh" and not not_run:
            printed = run_block(block, int(exit_code or 0))


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    for page in EVERY_PAGE:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                path,
                anchor,
            )


def test_the_reference_of_commands_is_current():
    assert (ROOT / "docs/reference/commands.md").read_text() == command_reference()


def test_the_hubs_file_names_the_figures_that_a_submission_reports():
    tasks = yaml.safe_load((ROOT / "eval.yaml").read_text())["tasks"]
    assert [task["id"] for task in tasks] == list(AXES)


def test_each_message_in_the_troubleshooting_guide_is_one_that_the_package_prints():
    trees = (ast.parse(path.read_text()) for path in ROOT.glob("braintrace_eval/**/*.py"))
    constants = (
        node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)
    )
    texts = "\n".join(node.value for node in constants if isinstance(node.value, str))
    guide = (ROOT / "docs/guides/troubleshooting.md").read_text()
    quoted = re.findall(r'^\| "(.+?)" \|', guide, re.MULTILINE)
    assert quoted and [message for message in quoted if message not in texts] == []


def test_every_page_is_in_the_websites_menu_and_on_its_first_page():
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    for listing in ("mkdocs.yml", "docs/index.md"):
        assert {*re.findall(r"[\w/-]+\.md", (ROOT / listing).read_text()), "index.md"} == pages
