"""This module decides when runs are comparable, for `compare`, the leaderboard and `ablate`."""

from collections.abc import Collection, Sequence

from braintrace_eval.config.settings import JUDGE, RULES, arguments_in
from braintrace_eval.runs.info import RunInfo
from braintrace_eval.scoring.judge.base import KEYWORDS

# These fields decide what a model is asked and shown. Each maps to the text for a mismatch.
_TASK = {
    "items_sha256": "item lists differ",
    "protocol": "protocols differ",
    "ablation": "ablations differ",
    "image_cap": "image caps differ",
    "system_prompt_sha256": "system prompts differ",
    "show_columns": "the columns shown differ",
    "inline_labels": "one has a label before each image, and one a legend",
    "deep_stacks": "the depths of the stacks differ",
    "mode": "modes differ",
    "views": "modes differ",
}
# These fields of run.json describe the model and its input, and cannot change within a run.
_FIXED = {rules.fixed_by for rules in RULES.values() if rules.fixed_by and rules.section != JUDGE}
_MODEL = ("model", "backend", "model_args")
_MODEL_HASHES = ("function_sha256", "weights_sha256")
# These arguments of a backend decide only whether a reply comes.
_IGNORED_MODEL_ARGS = (
    "batch_size", "max_batch_size", "max_length", "max_model_len", "max_images",
    "trust_remote_code",
)  # fmt: skip


def task_of(info: RunInfo) -> tuple[object, ...]:
    """Return the settings of a run's input, which runs must share to be ranked together."""
    return tuple(getattr(info, name) for name in _TASK)


def judging_of(info: RunInfo) -> tuple[str, str | None, tuple[str, ...]]:
    """Return a run's judge, the hash of its prompt, and any other models that judged instead.

    Runs must share these to be ranked together on a judged score.
    """
    return info.judge, info.judge_prompt_sha256, info.judge_substitutes


def why_never_ranked(info: RunInfo, *, judged: bool) -> str | None:
    """Return the reason why a run cannot be ranked against any other run, or None if it can.

    `judged` says whether the ranking is on a judged score or on a multiple-choice score.
    """
    if info.has_mixed_replies:
        return "several models answered"
    if not judged:
        return None
    if info.judge == KEYWORDS:
        return "keywords judge"
    if info.has_mixed_verdicts:
        return "several models judged"
    return "judge failed its trial" if info.judge_failed and not info.has_papers_judge else None


def why_not_comparable(infos: Sequence[RunInfo], *, judged: bool) -> str | None:
    """Return the reason why these runs cannot be ranked together, or None if they can.

    `judged` says whether the ranking is on a judged score or on a multiple-choice score.
    """
    for name, words in _TASK.items():
        # A reader sees each label beside its image, wherever the models get it.
        subject = (info for info in infos if not (info.is_human and name == "inline_labels"))
        if len({getattr(info, name) for info in subject}) > 1:
            return words
    if judged and len(set(map(judging_of, infos))) > 1:
        return "judges differ"
    return next(filter(None, (why_never_ranked(info, judged=judged) for info in infos)), None)


def _reply_settings(info: RunInfo, answered_by: Sequence[str]) -> RunInfo:
    """Return a copy of a run's settings without those that cannot change a reply's content.

    Limits on size, for example, decide only whether a reply arrives. The model names in the copy
    are replaced by `answered_by`.
    """
    arguments = arguments_in(info.model_args).items()
    kept = ",".join(f"{k}={v}" for k, v in sorted(arguments) if k not in _IGNORED_MODEL_ARGS)
    decoding = info.decoding and info.decoding.model_copy(update={"max_tokens": 0})
    deciding = {"model_args": kept, "decoding": decoding, "answered_by": answered_by}
    return info.model_copy(update=deciding).without_ignored_temperature()


def changes(first: RunInfo, second: RunInfo, *, but_for: Collection[str] = ()) -> list[str]:
    """List the differences in model or input that prevent pooling the replies of two runs.

    The fields named in `but_for` are ignored.
    """
    names = sorted(_FIXED)
    names += [name for name in _MODEL_HASHES if getattr(first, name) and getattr(second, name)]
    answered_by = (*first.answered_by, *second.answered_by)
    a, b = (_reply_settings(info, answered_by) for info in (first, second))
    differing = (n for n in names if n not in but_for and getattr(a, n) != getattr(b, n))
    return first.differences(second, tuple(differing))


def model_changes(first: RunInfo, second: RunInfo) -> list[str]:
    """List how two runs' models differ in name, backend, arguments, code or weights."""
    return changes(first, second, but_for=_FIXED.difference(_MODEL))


def is_variant_of(run: RunInfo, other: RunInfo, *, but_for: Sequence[str] = ()) -> bool:
    """Return whether two runs have the same model and input, apart from their ablation.

    A run and its twin are an example. The fields named in `but_for` may differ too.
    """
    both = run.model_copy(update={"answered_by": (*run.answered_by, *other.answered_by)})
    return not both.has_mixed_replies and not changes(run, other, but_for=["ablation", *but_for])
