"""This module resolves a command's settings from flags, the environment and run folders."""

import os
from collections.abc import Mapping
from typing import Any

from braintrace_eval.config.settings import (
    COST,
    INPUT,
    JUDGE,
    RULES,
    RunConfig,
    from_environment,
    given_values,
    judge_called,
    settings_in,
)
from braintrace_eval.core.errors import InputError
from braintrace_eval.items import open_ms
from braintrace_eval.models.endpoint import KEY_SETTINGS, NO_KEY, Endpoint, default_key_variable
from braintrace_eval.runs.folder import RunFolder
from braintrace_eval.runs.info import FORM_OF_INPUT, RunInfo

Values = dict[str, Any]

_REMOTE_CODE = "trust_remote_code"
_DEFAULT_KEY_VARIABLES = {name: default_key_variable(role) for role, name in KEY_SETTINGS.items()}
_ALWAYS_REUSED = {*settings_in(JUDGE, COST), "name"} - _DEFAULT_KEY_VARIABLES.keys()
_REUSED_WITH_THE_SCOPE = ("sample", "allow_missing")
_FILTERS = ("levels", "templates")
_SCOPE_FLAGS = {"model", "sample", "config", *_FILTERS}


def _made_safe(name: str, value: str | Mapping[str, Any]) -> str | Values | None:
    """Return a recorded setting's value without what a stranger's run folder could misuse.

    `trust_remote_code` is removed from arguments. The name of an API key's variable becomes None if
    it is the default, and `NO_KEY` otherwise.
    """
    if name in _DEFAULT_KEY_VARIABLES:
        # A folder must not choose which variable is sent. It can only say "not the default one".
        return None if value == _DEFAULT_KEY_VARIABLES[name] else NO_KEY
    if isinstance(value, str):
        return ",".join(part for part in value.split(",") if _REMOTE_CODE not in part)
    return {field: each for field, each in value.items() if field != _REMOTE_CODE}


def _is_unchanged(name: str, recorded: Mapping[str, Any], chosen: Mapping[str, Any]) -> bool:
    """Return whether the chosen settings omit the named setting, or repeat its recorded value."""
    if name not in chosen or chosen[name] == recorded.get(name):
        return True
    if name != "judge":
        return False
    judge = str(chosen[name])
    return recorded.get(name) in (judge_called(judge), os.path.abspath(os.path.expanduser(judge)))


def _is_absent_here(name: str, value: Any) -> bool:
    """Return whether a recorded setting is an absolute path that does not exist on this machine."""
    return RULES[name].path and os.path.isabs(value) and not os.path.exists(value)


def _reusable(info: RunInfo | None, chosen: Mapping[str, Any]) -> Values:
    """Return a run's recorded settings that still apply, given the values chosen so far.

    Untrusted values are made safe. Absolute paths that do not exist here are omitted, except for
    the judge's prompt.
    """
    recorded = info.recorded_settings() if info else {}
    return {
        name: value if RULES[name].trusted else _made_safe(name, value)
        for name, value in recorded.items()
        if all(_is_unchanged(owner, recorded, chosen) for owner in RULES[name].belongs_to)
        # Without its file the judge would get the default prompt, so reading it must fail instead.
        and (name == "judge_prompt" or not _is_absent_here(name, value))
    }


def _withhold_key_if_judge_moved(config: RunConfig, earlier: RunInfo | None) -> RunConfig:
    """Return the settings with BRAINTRACE_JUDGE_KEY withheld if the judge's server has changed.

    That applies if the earlier run had a judge URL, and these settings name neither a judge URL nor
    a variable for the judge's key.
    """
    has_moved = earlier and earlier.settings.get("judge_url") and not config.judge_url
    if has_moved and config.judge_api_key_env is None:
        return config.replace(judge_api_key_env=NO_KEY)
    return config


def _check_backend(config: RunConfig) -> None:
    """Raise `InputError` if a run has a setting that its model's backend would ignore."""
    if Endpoint.of(config):
        problem = config.model_args and (
            "--model-args goes with an lm-eval backend. For a server, use flags such as --base-url"
        )
    elif config.base_url or config.reasoning_effort:
        problem = "--base-url and --reasoning-effort need a server, not this backend"
    elif config.price_in is not None and config.max_cost and config.max_cost_is_given:
        problem = "this backend counts no tokens, so --max-cost cannot cover the model"
    else:
        problem = ""
    if problem:
        raise InputError(f"Wrong setting: {problem}.")


def resolve(
    flags: Mapping[str, Any],
    folder: RunFolder | None = None,
    *,
    source: RunInfo | None = None,
    resumes: bool = False,
) -> RunConfig:
    """Combine a command's flags with the environment and with what run folders have recorded.

    Each setting comes from the first of these that has it: the flags, the source, the environment,
    the folder, the default. There are two exceptions. The folder's cost settings override the
    source's, and an environment variable never changes what the model of a resumed run is shown.

    Args:
        flags: The values that the user gave, by the names of their settings.
        folder: The run folder that the command writes. It always supplies its judge, its cost
            settings and its name. Once it holds work, it also supplies the form of its input.
        source: The run that the command scores, ablates or reports on.
        resumes: If true, a folder that holds any work supplies all its other settings too. It also
            supplies its scope, unless the flags name a model or any part of a scope.
    """
    given = given_values(flags)
    repeats = folder.repeats() if folder else []
    first = repeats[0] if repeats else folder
    recorded = first.info() if first and first.exists() else None

    from_source = _reusable(source, given)
    for name in _REUSED_WITH_THE_SCOPE:
        from_source.pop(name, None)
    chosen = from_environment() | from_source | given
    from_folder = _reusable(recorded, chosen)
    has_begun = bool(first and first.has_begun())
    if not (resumes and first and has_begun):
        reused = _ALWAYS_REUSED | ({*FORM_OF_INPUT} if has_begun else set())
        from_folder = {name: from_folder[name] for name in reused if name in from_folder}
    elif _SCOPE_FLAGS.isdisjoint(given):
        from_folder["instance_ids"] = first.scope() or None
    else:
        for name in (*_REUSED_WITH_THE_SCOPE, *_FILTERS):
            from_folder.pop(name, None)
    if resumes and repeats:
        from_folder["repeats"] = len(repeats)

    overriding = {
        name: from_folder[name] for name in settings_in(COST, INPUT) if name in from_folder
    }
    values = from_folder | chosen | overriding | given
    earlier = source or (recorded if has_begun else None)
    if open_ms.is_named_by(values.get("items")) and earlier and earlier.origin == open_ms.NAME:
        # The name stands for a run's own copy, because the current list may have other questions.
        values["items"] = earlier.settings["items"]
    config = RunConfig.validated(values | {"max_cost_is_given": "max_cost" in given})
    _check_backend(config)
    return _withhold_key_if_judge_moved(config, source or recorded)
