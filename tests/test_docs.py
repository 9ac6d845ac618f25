"""The guides' commands, on the demo's cohort; and what in the docs must follow the code."""

import re
import shlex
from pathlib import Path

import pytest
import yaml
from write_reference import command_reference

from braintrace_eval.analysis.figures import AXES
from tests.support.commands import python

ROOT = Path(__file__).parents[1]
GUIDES = ["try-it", "api-model", "local", "publish", "own-scans", "other-harnesses", "training"]
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(\w+)\n((?s:.*?))^```", re.MULTILINE)
MODULES = {"inspect": "inspect_ai._cli.main", "lm_eval": "lm_eval"}


def numbers_aside(text):
    return re.sub(r"[\d,.]*\d", "N", " ".join(text.split()))


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_works_as_typed(guide, demo, provider, braintrace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("braintrace-demo").symlink_to(demo.root)
    settings = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "x", "XDG_DATA_HOME": tmp_path}
    for name, value in (settings | {"BRAINTRACE_CACHE": demo.cache}).items():
        monkeypatch.setenv(name, str(value))

    def run(program, *words):
        if program == "export":
            for word in words:
                monkeypatch.setenv(*word.split("=", 1))
            return ""
        if program == "braintrace":
            return demo.printed if words == ("demo",) else braintrace(*words)
        return python("-m", MODULES[program], *words).stdout

    text = (
        (ROOT / "docs" / f"{guide}.md")
        .read_text()
        .replace("http://localhost:8000/v1", provider.url)
    )
    printed = None
    for not_run, language, block in BLOCK.findall(text):
        if language == "text":
            for line in block.splitlines():
                assert numbers_aside(line) in numbers_aside(printed)
        elif language == "python" and not not_run:
            exec(block, {})
        elif language == "sh" and not not_run:
            lines = block.replace("\\\n", " ").splitlines()
            printed = "".join(run(*shlex.split(line, comments=True)) for line in lines)
    assert printed is not None


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                path,
                anchor,
            )


def test_the_reference_of_commands_is_current():
    assert (ROOT / "docs/commands.md").read_text() == command_reference()


def test_the_hubs_file_names_the_figures_that_a_submission_reports():
    tasks = yaml.safe_load((ROOT / "eval.yaml").read_text())["tasks"]
    assert [task["id"] for task in tasks] == list(AXES)
