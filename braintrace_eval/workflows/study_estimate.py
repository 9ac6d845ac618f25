"""`braintrace study --dry-run`: what each part of a study would send, and cost."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from braintrace_eval.evidence.ablations import TWIN_NAMES, ablated
from braintrace_eval.models.options import Spending
from braintrace_eval.report.publication.judges import JUDGES
from braintrace_eval.runs import RunFolder, twins
from braintrace_eval.scoring.judge.base import NONE
from braintrace_eval.settings import Settings
from braintrace_eval.workflows.ablate import folder_of_sample
from braintrace_eval.workflows.estimate import Estimate, estimate, estimate_with_repeats
from braintrace_eval.workflows.repeats import each_repeat
from braintrace_eval.workflows.run import RunSpec
from braintrace_eval.workflows.study import checked, flags_of_judge, warnings_in_its_words
from braintrace_eval.workflows.study_file import Entry, Study


class Part(NamedTuple):
    """What is still to be sent for one part of a study. A cost is None where no price is known."""

    name: str
    what: str
    requests: int
    cost: float | None
    cost_at_most: float | None  # if every reply is the longest


def _of_model(name: str, what: str, found: Estimate, *, in_batches: bool) -> Part:
    usual = found.cost(found.model, found.requests, in_batches=in_batches)
    most = found.cost(found.model_at_most, found.requests_at_most, in_batches=in_batches)
    return Part(name, what, found.requests, usual, most)


def _of_judge(name: str, what: str, found: Estimate, *, in_batches: bool) -> Iterator[Part]:
    if found.judge_requests:
        cost = found.cost(found.judge, found.judge_requests, in_batches=in_batches)
        yield Part(name, what, found.judge_requests, cost, cost)


def _asked_again(spec: RunSpec, first: RunFolder, name: str, folder: RunFolder) -> list[Estimate]:
    """As `ablate` would ask the run's closed items, if the ablation or twin fits any."""
    selection = spec.selection(first)
    closed = [each for each in selection.instances if each.reference.closed]
    taken = ablated(closed, name, selection.items.instances, 0).taken
    ids = tuple(dict.fromkeys(each.question.item_id for each in taken))
    changes = {"ablation": name, "item_ids": ids, "sample": None, "seed": 0, "judge": NONE}
    changes |= {} if name in TWIN_NAMES else {"mode": "single"}
    again = spec._replace(settings=spec.settings.model_copy(update=changes))
    return [estimate(again, folder)] if ids else []


def _with_judge(entry: Entry, spec: RunSpec, judge: str) -> RunSpec:
    of_settings, others = Settings.separate(flags_of_judge(entry, judge))
    own = Settings.resolve(**of_settings)
    changes = {name: value for name, value in own if "judge" in name}
    spending = Spending.resolve(**Spending.separate(others)[0])
    prices = spending.model_dump(include={"judge_price_in", "judge_price_out"})
    return spec._replace(
        settings=spec.settings.model_copy(update=changes),
        options=spec.options.model_copy(update=prices),
    )


def _parts(entry: Entry) -> Iterator[Part]:
    name, in_batches = entry.name, entry.spec.options.batch
    whole = estimate_with_repeats(entry.spec, entry.folder)
    what = f"{entry.spec.repeats} repeats" if entry.spec.repeats > 1 else "run"
    yield _of_model(name, what, whole, in_batches=in_batches)
    yield from _of_judge(name, "judge", whole, in_batches=in_batches)
    spec, first = each_repeat(entry.spec, entry.folder)[0]
    folders = {
        each: {each: RunFolder(folder_of_sample(first.path, [each]) / each)}
        for each in entry.ablations
    }
    if entry.twins:
        folders["twins, at most"] = {
            each: twins.folder_of(first.path, each, 0) for each in TWIN_NAMES
        }
    for what, own in folders.items():
        found = [e for each, folder in own.items() for e in _asked_again(spec, first, each, folder)]
        if found:
            yield _of_model(name, what, sum(found[1:], found[0]), in_batches=in_batches)
    for judge in entry.judges:
        if not RunFolder(first.path / JUDGES / judge).is_scored():
            judged = estimate(_with_judge(entry, spec, judge), RunFolder(os.devnull))
            yield from _of_judge(name, f"judge {judge}", judged, in_batches=False)


@warnings_in_its_words()
def estimate_study(study: Study) -> list[Part]:
    return [part for entry in checked(study).entries for part in _parts(entry)]
