"""Every declared setting follows its rules on every path. A new one needs a row in `VALUES`."""

import inspect
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.main import get_command

import brainTRACE
from braintrace_eval.cli import app
from braintrace_eval.config.settings import RULES, RunConfig, offered_by
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.items import CONFIGS
from braintrace_eval.models.batch.jobs import BatchJob
from braintrace_eval.models.endpoint import KEY_SETTINGS, NO_KEY
from braintrace_eval.plugins.chat_backend import ChatLM
from braintrace_eval.report.sharing import shareable_info
from braintrace_eval.runner.session import Session, Work
from braintrace_eval.runs import RunFolder, SavedReply
from braintrace_eval.runs.config import resolve
from braintrace_eval.workflows.plan import plan
from braintrace_eval.workflows.study_file import read_study
from tests.support.data import World, closed, standard_rows

BASE = {"model": "m", "judge": "j"}
LOCAL = {"backend": "hf"}

# For each setting: a value that is not its default, another one, and the settings that it needs.
VALUES = {
    "items": ("items", "other/items", {}),
    "scans": ("mr", "other/mr", {}),
    "cache": ("cache", "other", {}),
    "split": ("train", "validation", {}),
    "levels": (["L3"], ["L3", "L5"], {}),
    "templates": (["L3.1"], ["L3.1", "L3.6"], {}),
    "shallow_stacks": (True, None, {"image_cap": 20}),
    "batch_size": (2, 3, {"backend": "function"}),
    "workers": (3, 5, {}),
    "sample": (2, 3, {}),
    "seed": (7, 8, {}),
    "allow_missing": (True, None, {}),
    "item_ids": (["closed_0"], ["closed_0", "closed_1"], {}),
    "protocol": ("paper", "corrected", {}),
    "ablation": ("no_image", "rotated", {}),
    "image_cap": (4, 5, {}),
    "legend": (True, None, {}),
    "mode": ("conversation", "single", {}),
    "views": (3, 4, {"mode": "viewer"}),
    "volumes": (True, None, {}),
    "system_prompt": ("one.txt", "two.txt", {}),
    "show_columns": (["track"], ["level"], {}),
    "judge": ("j2", "j3", {}),
    "judge_url": ("http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1", {}),
    "judge_backend": ("anthropic", "openai", {}),
    "judge_args": ("device=cpu", "device=cuda", {"judge_backend": "hf", "judge": "none"}),
    "judge_prompt": ("one.txt", "two.txt", {}),
    "accept_judge": (True, None, {}),
    "judge_api_key_env": ("JUDGES_KEY", "ANOTHER", {}),
    "judge_concurrency": (3, 5, {}),
    "retries": (1, 2, {}),
    "timeout": (7.0, 8.0, {}),
    "local_only": (True, None, {}),
    "model": ("m2", "m3", {}),
    "base_url": ("http://127.0.0.1:3/v1", "http://127.0.0.1:4/v1", {}),
    "backend": ("anthropic", "hf", {}),
    "model_args": ("dtype=half", "dtype=float", LOCAL),
    "max_tokens": (300, 400, {}),
    "temperature": (0.5, 0.6, {}),
    "reasoning_effort": ("low", "high", {}),
    "request": ({"top_p": 0.5}, {"top_p": 0.6}, {}),
    "sampling_seed": (1, 2, {}),
    "api_key_env": ("MODELS_KEY", "ANOTHER", {}),
    "image_tokens": (70, 80, {}),
    "concurrency": (3, 5, {}),
    "config": (["3D"], ["3D", "case"], {}),
    "instance_ids": (["closed_0"], ["closed_0", "closed_1"], {}),
    "repeats": (2, 3, {}),
    "max_cost": (7.0, 8.0, {}),
    "max_cost_is_given": (True, None, {"max_cost": 1}),
    "batch": (True, False, {}),
    "no_wait": (True, None, {"batch": True}),
    "price_in": (7.0, 8.0, {"price_out": 1}),
    "price_out": (7.0, 8.0, {"price_in": 1}),
    "judge_price_in": (7.0, 8.0, {"judge_price_out": 1}),
    "judge_price_out": (7.0, 8.0, {"judge_price_in": 1}),
    "retry_rejected": (True, None, {}),
    "name": ("Mine", "Ours", {}),
    "settle_pending": (True, None, {}),
    "metadata": ("one.txt", "two.txt", {}),
}
# A run's results decide which instances a later job covers.
OF_THE_SCOPE = {"sample", "config", "item_ids", "instance_ids", "metadata"}

every_setting = pytest.mark.parametrize("name", RULES)


@pytest.fixture(autouse=True)
def files(world, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "never sent")
    world.fill()
    World(world.root / "other").fill([*standard_rows(), closed("one_more")])
    table = pq.read_table(world.items / "data/test.parquet")
    for split in ("test", "train", "validation"):
        about = json.dumps({"format_version": 4, "synthetic": True, "split": split})
        marked = table.replace_schema_metadata({"braintrace": about})
        pq.write_table(marked, world.items / f"data/{split}.parquet")
    world.cache.mkdir(exist_ok=True)
    Path("one.txt").write_text("One {question} {reference_answer} {answer}")
    Path("two.txt").write_text("Two {question} {reference_answer} {answer}")
    for name in ("items", "scans", "cache"):
        monkeypatch.delenv(f"BRAINTRACE_{name.upper()}")


def flags_with(name, position=0):
    value, needed = VALUES[name][position], VALUES[name][2]
    if RULES[name].path:
        value = str(Path(value).absolute())
    places = {
        place: str(Path(VALUES[place][0]).absolute()) for place in ("items", "scans", "cache")
    }
    return places | BASE | needed | {name: value}


def selection(config):
    return Selection.of(config, CONFIGS, open_items(config))


def session(config):
    return Session(RunFolder("run"), Work.asking(selection(config), config))


def recorded(flags):
    """Return a run folder that has these settings and one reply."""
    config, folder = resolve(flags), RunFolder("run")
    made = session(config)
    folder.path.mkdir()
    first = selection(config).questions[0].id
    made.begin([first])
    words = {"system_prompt": "", "prompt": "", "image_names": []}
    folder.replies.append(SavedReply(id=first, fingerprint="", text="A", **words))
    return config, folder


def test_every_setting_has_non_default_test_values():
    assert VALUES.keys() == RULES.keys()
    for name in RULES:
        assert getattr(resolve(flags_with(name)), name) != getattr(RunConfig(), name), name


def test_the_command_and_python_offer_exactly_the_declared_settings():
    flags = {parameter.name for parameter in get_command(app).commands["run"].params}
    assert flags - {"out", "dry_run", "report"} == set(offered_by("command"))
    keywords = inspect.signature(brainTRACE.run).parameters.keys()
    assert keywords - {"out", "resume", "report"} == set(offered_by("python"))
    for command in ("score", "ablate"):
        own = {each.name for each in get_command(app).commands[command].params} & RULES.keys()
        assert own <= inspect.signature(getattr(brainTRACE, command)).parameters.keys()


@every_setting
def test_a_study_file_accepts_the_settings_declared_for_it(name):
    flags = flags_with(name)
    top = {key: flags.pop(key) for key in flags.keys() & {"max_cost"}}
    Path("study.yaml").write_text(json.dumps({"out": "s", "models": [flags]} | top))
    if "study" not in RULES[name].interfaces:
        with pytest.raises(InputError, match="there is no key"):
            read_study(Path("study.yaml"))
        return
    study = read_study(Path("study.yaml").absolute())
    holder = study if name == "max_cost" else study.entries[0].config
    assert getattr(holder, name) == getattr(resolve(flags_with(name)), name)


@every_setting
def test_a_setting_is_read_from_the_environment_if_its_rules_allow(name, monkeypatch):
    flags = flags_with(name)
    monkeypatch.setenv(f"BRAINTRACE_{name.upper()}", str(flags.pop(name)))
    if RULES[name].environment:
        assert getattr(resolve(flags), name) == getattr(resolve(flags_with(name)), name)
    else:
        assert name not in resolve({}).model_fields_set - {"max_cost_is_given"}


@every_setting
def test_only_recorded_settings_are_restored_on_every_path(name):
    config, folder = recorded(flags_with(name))
    value, default = getattr(config, name), getattr(RunConfig(), name)
    paths = {
        "run": resolve({}, folder, resumes=True),
        "score, ablate and report": resolve({}, source=folder.info()),
    }
    if not config.batch:  # lm-eval refuses a folder that uses batch jobs
        paths["lm-eval"] = ChatLM(model=config.model).resolve({}, {}, folder)
    for path, found in paths.items():
        is_of_the_scope = name in ("sample", "allow_missing") and path != "run"
        is_of_the_scope |= name in ("levels", "templates") and path == "lm-eval"
        if name != "instance_ids":  # which scope.json holds
            is_kept = RULES[name].recorded and not is_of_the_scope
            expected = NO_KEY if name in KEY_SETTINGS.values() else value
            assert getattr(found, name) == (expected if is_kept else default), path


@every_setting
def test_a_resumed_run_refuses_a_change_exactly_where_the_setting_is_fixed(name):
    _, folder = recorded(flags_with(name))
    if VALUES[name][1] is None:  # a switch: record it off, and turn it on
        Path("run").rename("earlier")
        _, folder = recorded({key: value for key, value in flags_with(name).items() if key != name})
    changed = resolve(flags_with(name, 0 if VALUES[name][1] is None else 1), folder, resumes=True)
    if not RULES[name].fixed_by:
        assert getattr(session(changed).config, name) == getattr(changed, name)
        return
    folder.jobs.save(BatchJob(name="job", role="judge", created=0, lines=[]))  # it fixes the judge
    with pytest.raises(InputError, match="other settings"):
        session(changed)


@every_setting
def test_a_recorded_setting_is_dropped_when_a_setting_it_depends_on_changes(name):
    _, folder = recorded(flags_with(name))
    for owner in set(RULES[name].belongs_to) - {name}:
        unlike_any = {"backend": "vllm", "judge_backend": "vllm"}
        other = unlike_any.get(owner, VALUES[owner][1])
        found = resolve({owner: other}, folder, resumes=True)
        assert getattr(found, name) == getattr(RunConfig(), name), owner


@every_setting
def test_repeats_ablations_twins_and_further_judges_get_the_setting(name):
    config = resolve(flags_with(name) | {"repeats": 2})
    ablations = [] if config.mode == "viewer" else ["latest_only"]
    run, *later = plan(config, RunFolder("run"), ablations, {"k": {"judge": "k"}}, with_twins=True)
    own_to = {
        "run": {"sampling_seed"},
        "ablation": {*OF_THE_SCOPE, "sampling_seed", "ablation", "mode", "judge"},
        "twins": {*OF_THE_SCOPE, "sampling_seed", "ablation", "seed", "judge"},
        "judge": {*OF_THE_SCOPE, "sampling_seed", "judge", "judge_args", "accept_judge"}
        | {"judge_price_in", "judge_price_out"},
    }
    for stage in (run, *later):
        for job in stage.jobs:
            is_same = getattr(job.config, name) == getattr(config, name)
            assert is_same or name in own_to[stage.kind], stage.kind


@every_setting
def test_only_shareable_settings_appear_unchanged_on_a_shared_page(name):
    config, folder = recorded(flags_with(name))
    shared = shareable_info(folder.info())
    assert shared.settings == {}
    if name in type(shared).model_fields and name not in ("model", "judge", "settle_pending"):
        assert (getattr(shared, name) == getattr(config, name)) == RULES[name].shareable


@pytest.mark.parametrize(
    "name",
    [n for n, rules in RULES.items() if not rules.trusted and n not in KEY_SETTINGS.values()],
)
def test_an_untrusted_setting_loses_its_permission_to_run_code(name):
    flags = flags_with(name)
    harmless = flags[name]
    is_text = isinstance(harmless, str)
    flags[name] = (
        f"trust_remote_code=True,{harmless}" if is_text else harmless | {"trust_remote_code": True}
    )
    _, folder = recorded(flags)
    for found in (resolve({}, folder, resumes=True), resolve({}, source=folder.info())):
        assert getattr(found, name) == harmless


def test_a_run_folder_cannot_choose_the_api_key_variable():
    _, folder = recorded(flags_with("base_url"))
    info = json.loads(Path("run/run.json").read_text())
    info["settings"] |= {"api_key_env": "AWS_SECRET", "judge_api_key_env": "AWS_SECRET"}
    Path("run/run.json").write_text(json.dumps(info))
    found = resolve({}, folder, resumes=True)
    assert (found.api_key_env, found.judge_api_key_env) == (NO_KEY, NO_KEY)
