"""This module writes a submission's Hugging Face Hub results file, and opens pull requests."""

from pathlib import Path

import yaml

from braintrace_eval.analysis.figures import AXES
from braintrace_eval.analysis.results import Summary
from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.items import release
from braintrace_eval.leaderboard.format import FILE_LIMITS, OPTIONAL_FILE_LIMITS, RunSettings


def eval_results(settings: RunSettings, summary: Summary) -> str:
    """Convert a run's settings and summary to the YAML of the Hub's `.eval_results` file.

    Scores are in percent, and pending scores are omitted. Only the released item list is reported
    under the released data set's name.
    """
    from huggingface_hub import EvalResultEntry, eval_result_entries_to_yaml

    released = settings.items_sha256 == release.SHA256
    notes = f"braintrace-eval, protocol {settings.protocol}, image cap {settings.image_cap}"
    entries = [
        EvalResultEntry(
            dataset_id=release.REPOSITORY
            if released
            else f"unpublished/items-{settings.items_sha256[:12]}",
            dataset_revision=release.REVISION if released else None,
            task_id=name,
            value=round(100 * value, 2),
            notes=f"{notes}, judge {settings.judge}" if axis.judged else notes,
        )
        for name, axis in AXES.items()
        if name in summary.headline and (value := summary.headline[name].value) is not None
    ]
    return str(yaml.safe_dump(eval_result_entries_to_yaml(entries), sort_keys=False))


def claims(content: str | bytes) -> list[tuple[object, ...]] | None:
    """Read `(dataset, task, value)` from each entry of a Hub results file.

    Comparing these ignores any change of layout in a later `huggingface_hub`. Return None if the
    file is malformed.
    """
    try:
        entries = yaml.safe_load(content)
        return [(e["dataset"]["id"], e["dataset"]["task_id"], e["value"]) for e in entries]
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, TypeError):
        return None


def open_pull_request(folder: Path, repository: str, name: str) -> str:
    """Open a pull request that adds a submission to a Hub dataset repository, and return its URL.

    The folder's submission files go to `submissions/<name>`. Raise `InputError` if that fails.
    """
    from huggingface_hub import CommitOperationAdd, HfApi

    present = (file for file in FILE_LIMITS | OPTIONAL_FILE_LIMITS if (folder / file).exists())
    files = [CommitOperationAdd(f"submissions/{name}/{file}", folder / file) for file in present]
    try:
        commit = HfApi().create_commit(
            repository, files, commit_message=f"Add {name}", repo_type="dataset", create_pr=True
        )
    except Exception as error:  # the client raises its own and its transport's
        raise InputError(
            f"The submission is in {folder}, but no pull request was opened on {repository} "
            f"({explain(error)[:200]}). Check the name and `hf auth login`."
        ) from None
    return str(commit.pr_url)
