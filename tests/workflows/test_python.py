"""The functions of `brainTRACE`, and their results."""

import inspect
import json
import pickle
from pathlib import Path
from typing import Any, get_args, get_type_hints

import pandas
import pytest
from typer.main import get_command

import brainTRACE
from braintrace_eval.cli import app
from braintrace_eval.config.choices import AblationName, ModeName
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
