"""The functions of `brainTRACE`, and their results."""

import inspect
import json
import pickle
import re
import textwrap
from pathlib import Path
from typing import Any, get_args, get_type_hints

import pandas
import pytest
from typer.main import get_command

import brainTRACE
from braintrace_eval.cli import app
from braintrace_eval.config.choices import AblationName, ModeName
from braintrace_eval.config.settings import RunConfig
from braintrace_eval.evidence.ablations import ABLATIONS
from braintrace_eval.runner.modes import MODES
from tests.support.data import A, B, closed, summary, write_jsonl


def always(letter, **more):
    return brainTRACE.run(
        lambda _: letter, **{"name": letter, "out": letter, "judge": "none"} | more
    )


@pytest.mark.parametrize("name", ["run", "score", "ablate", "compare"])
def test_each_flag_of_a_command_is_a_typed_keyword(name):
    function, command = getattr(brainTRACE, name), get_command(app).commands[name]
    parameters, types = inspect.signature(function).parameters, get_type_hints(function)
    only_flags = {"dry_run", "image_tokens", "every"}
    assert {each.name for each in command.params} - only_flags <= parameters.keys()
    assert types.keys() == {*parameters, "return"} and Any not in types.values()


def documented_arguments(function):
    """Return the text of each entry in a docstring's Args section, by the parameter's name."""
    section = re.search(r"^Args:\n(.*?)^\S", inspect.getdoc(function), re.M | re.S)[1]
    _, *parts = re.split(r"^    \**(\w+): ", section, flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize(
    "name", ["run", "score", "ablate", "compare", "load_run", "reward", "BrainTRACE"]
)
def test_a_public_docstring_explains_every_parameter_and_its_default(name):
    function = getattr(brainTRACE, name)
    parameters, documented = inspect.signature(function).parameters, documented_arguments(function)
    assert list(documented) == list(parameters)
    if inspect.isfunction(function):
        optional = [each.name for each in parameters.values() if each.default is not each.empty]
        assert [each for each in optional if "Default:" not in documented[each]] == []
        assert "\nReturns:\n" in inspect.getdoc(function)
    assert all(f"\n{title}:\n" in inspect.getdoc(function) for title in ("Raises", "Example"))


def test_the_docstring_of_run_states_the_real_defaults():
    for name, text in documented_arguments(brainTRACE.run).items():
        field = RunConfig.model_fields.get(name)
        if field and not field.default_factory and field.default not in (None, "", (), {}):
            assert str(field.default) in text.partition("Default:")[2], name


def test_the_examples_in_the_public_docstrings_run(world):
    world.fill()
    for name in ("run", "load_run", "score", "compare", "ablate", "reward", "BrainTRACE"):
        example = re.search(r"```python\n(.*?) *```", getattr(brainTRACE, name).__doc__, re.S)[1]
        exec(textwrap.dedent(example), {})


@pytest.mark.parametrize("group", [(), ("agreement",)])
def test_the_help_lists_each_command_under_a_heading_with_its_whole_summary(
    braintrace, monkeypatch, group
):
    monkeypatch.setenv("COLUMNS", "80")
    commands = get_command(app).commands
    commands = commands[group[0]].commands if group else commands
    lines = braintrace(*group, "--help").splitlines()
    assert max(map(len, lines)) <= 80 and "Commands:" not in lines
    rows = [line.split(maxsplit=1) for line in lines]
    for name, command in commands.items():
        first_line = command.help.splitlines()[0]
        assert [name, first_line] in rows and first_line.endswith(".")
        assert f"{command.rich_help_panel}:" in lines


def test_the_help_lists_the_commands_in_the_order_that_a_user_needs_them(braintrace):
    listed = re.findall(r"^  (\w+)  ", braintrace("--help"), re.M)
    usual = ["demo", "check", "run", "report", "compare", "submit", "build"]
    assert [name for name in listed if name in usual] == usual


def test_every_flag_has_help_in_whole_sentences_that_gives_its_default():
    commands = dict(get_command(app).commands)
    commands |= commands.pop("agreement").commands
    for name, command in commands.items():
        for flag in command.params:
            assert re.fullmatch(r"(?!None)[A-Z].+\.", flag.help), (name, flag.name)
            is_shown = flag.required or flag.default is not None  # Typer prints both
            if not (is_shown or flag.is_flag):
                assert re.search("Default: |required", flag.help), (name, flag.name)


def test_the_tables_have_a_row_for_each_name_that_a_setting_takes():
    assert (tuple(ABLATIONS), tuple(MODES)) == (get_args(AblationName), get_args(ModeName))


def test_the_help_of_run_starts_with_what_a_first_run_needs(braintrace):
    first, *others = braintrace("run", "--help").split("Options:")[1].split("\n\n")
    assert all(f"--{flag} " in first for flag in ("model", "base-url", "out", "sample", "dry-run"))
    assert len(others) > 4 and all(part.count("\n  --") < 10 for part in (first, *others))


def test_a_result_is_the_summary_as_a_dict_and_has_a_row_for_each_instance(world):
    world.fill()
    result = always("A")
    stored = summary(world.root / "A")
    assert json.loads(json.dumps(result)) == stored and result == brainTRACE.load_run("A")
    assert pickle.loads(pickle.dumps(result)).headline == result.headline
    rows = result.to_pandas()
    assert len(rows) == 27 and {"template", "level", "patient", "status", "answer"} <= set(rows)
    broad = rows[(rows.track == "broad") & rows.right_option.notna()]
    assert broad.verdict.mean() == result.headline["closed_broad_parsed"].value
    assert all(verdict is pandas.NA for verdict in rows[rows.track == "case"].verdict)


def test_a_pending_run_loads_and_its_pending_instance_has_no_verdict(world):
    world.fill([closed("x"), closed("y", (A, B))])

    def fails_on_one(given):
        return "A" if len(given.images) == 2 else 1 / 0

    with pytest.raises(brainTRACE.IncompleteError):
        brainTRACE.run(fails_on_one, out="run")
    result = brainTRACE.load_run(Path("run"))
    assert result.to_pandas().verdict.tolist() == [True, pandas.NA]
    assert result.headline["closed_broad_parsed"].value is None
    assert "pending: 50.0 to 100.0" in result._repr_html_()
    with pytest.raises(brainTRACE.IncompleteError):
        brainTRACE.score(result)
    with pytest.raises(brainTRACE.InputError, match="not a run folder"):
        brainTRACE.load_run("elsewhere")


def test_a_notebooks_table_keeps_a_name_as_text_and_carries_the_caveats(world):
    world.fill()
    shown = always("A", name="<script>x</script>", sample=1, judge="keywords")._repr_html_()
    assert "&lt;script&gt;" in shown and "<script>" not in shown
    assert "Partial" in shown and "keywords judge" in shown


def test_score_and_compare_return_the_same_results_as_the_commands(world, braintrace):
    world.fill([closed(f"q{n}", patient_id_anon=str(n)) for n in range(8)])
    file = write_jsonl(world.root / "p.jsonl", [{"id": f"q{n}", "text": "B"} for n in range(8)])
    declared = {"protocol": "corrected", "ablation": "none", "image_cap": 16}
    wrong = brainTRACE.score(file, out="B", name="B", system_prompt="default", **declared)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in declared.items()]
    braintrace("score", file, *flags, "--out", "again")
    assert wrong == summary(world.root / "again")

    compared = brainTRACE.compare(always("A"), wrong)
    (test,) = compared.differences
    assert (test.winner, test.result.difference, test.p_holm) == ("A", 1, pytest.approx(2 / 2**8))
    assert compared.ranks == {"closed_broad_parsed": {"A": 1, "B": 2}}
    assert compared.to_pandas().groupby("run").verdict.sum().to_dict() == {"A": 8, "B": 0}
    assert json.loads(json.dumps(compared))["differences"][0]["p"] == test.result.p
    assert not Path("comparison").exists()
    assert brainTRACE.compare(["A", "B"], out="comparison") == compared
    assert Path("comparison/results.tex").exists()


def test_an_ablations_rows_pair_the_same_items(world):
    world.fill([closed(f"q{n}", (A, B)) for n in range(6)])

    def needs_images(given):
        return "A" if given.images else "B"

    run = brainTRACE.run(needs_images, out="run")
    result = brainTRACE.ablate(run, model=needs_images, size=4)
    assert result.drops["no_image"].drop == result["drops"]["no_image"]["drop"] == 1
    verdicts = result.to_pandas().pivot(index="id", columns="run", values="verdict")
    assert verdicts.sum().to_dict() == {"full": 4, "latest_only": 4, "t2_only": 4, "no_image": 0}
    twins = brainTRACE.ablate(run, model=needs_images, twins=True)
    assert twins.twins["unchanged"].pairs == 6 and "<table>" in twins._repr_html_()


def test_an_ablation_refuses_a_function_that_differs_from_the_original(world):
    world.fill([closed("x", (A, B))])

    def first(_):
        return "A"

    def second(_):
        return "B"

    run = brainTRACE.run(first, out="run")
    with pytest.raises(brainTRACE.InputError, match="another function"):
        brainTRACE.ablate(run, model=second)
    with pytest.raises(brainTRACE.InputError, match="Pass it"):
        brainTRACE.ablate(run)
