"""`braintrace ablate --twins`: does the answer follow the images?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from braintrace_eval.analysis.pairs import figures_of_twins, looking, pairs_of
from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.evidence.ablations import ABLATIONS, TWIN_NAMES, Ablated
from braintrace_eval.evidence.planning import Planner
from braintrace_eval.evidence.selection import ablated_in_scope
from braintrace_eval.files import write_json
from braintrace_eval.items import CONFIGS, Instance, ItemList, draw_sample
from braintrace_eval.models.budget import Limit
from braintrace_eval.models.function import ModelFunction
from braintrace_eval.progress import each_warning_once
from braintrace_eval.report.headline import naming_who_answered
from braintrace_eval.report.twins import TWIN_MEANING, twin_table, twins_conclusion
from braintrace_eval.runs import Run
from braintrace_eval.runs import twins as stored
from braintrace_eval.runs.folder import REPORT
from braintrace_eval.settings import Settings
from braintrace_eval.workflows.ablate import (
    AblationResult,
    Rerun,
    ablate,
    ablations_named,
    rerun_of,
)
from braintrace_eval.workflows.report import write_reports

_NO_REPLY = {"rejected": "a content filter refused its twin", "error": "its twin stayed pending"}


def _originals(run: Run, items: ItemList, sample: int | None, seed: int) -> list[Instance]:
    closed = [record for record in run.records if record.reference.options]
    if any(record.correct is None for record in closed):
        raise InputError(f"{run.path} has pending instances. Finish it first.")
    answered = {record.id for record in closed if record.status == "scored"}
    if not answered:
        raise InputError(f"{run.path} has no answer to a multiple-choice item, so it has no twins.")
    instances = [instance for instance in items.instances if instance.question.id in answered]
    if not sample:
        return instances
    # Twins that were asked before stay in, so that another sample only adds to them.
    chosen = {id_ for name in TWIN_NAMES for id_ in stored.folder_of(run.path, name, seed).scope()}
    chosen.update(instance.question.id for instance in draw_sample(instances, sample, seed))
    return [instance for instance in instances if instance.question.id in chosen]


def _unrendered(settings: Settings, instances: Sequence[Instance]) -> dict[str, Presentation]:
    questions = [instance.question for instance in instances]
    evidence = Evidence(settings, questions)
    shown = evidence.present_unrendered(questions)
    _, unreadable = evidence.jobs(each.plan for each in shown.values())
    return {
        q.id: shown[q.id]
        for q in questions
        if q.id in shown and unreadable.isdisjoint(evidence.studies_of(q))
    }


def _why_unlike(name: str, original: Presentation | None, twin: Presentation | None) -> str | None:
    """A pair may differ in its pixels alone, or a model could tell the two apart blindly."""
    if original is None or twin is None:
        return "its scans are not at hand"
    has_same_words = original.prompt == twin.prompt or ABLATIONS[name].uses_donors
    is_alike = (
        has_same_words and len(original.images) == len(twin.images) and not twin.plan.no_evidence
    )
    return None if is_alike else "its twin's studies do not have the same series"


def _alike(
    name: str, twins: Ablated, settings: Settings, originals: Mapping[str, Presentation]
) -> Ablated:
    shown = _unrendered(settings, twins.taken)
    planner = Planner(settings)
    unlike = {
        q.id: why
        for q, _, _ in twins.taken
        if (
            why := planner.why_unaskable(q)
            or _why_unlike(name, originals.get(q.id), shown.get(q.id))
        )
    }
    taken = [twin for twin in twins.taken if twin.question.id not in unlike]
    return Ablated(taken, twins.left_out | unlike)


def _ablate_twins(
    rerun: Rerun, flags: Mapping[str, Any], sample: int | None, seed: int
) -> AblationResult:
    """Each twin is a run folder of its own. The run's report is written again, with the pairs."""
    run, settings = rerun.run, rerun.settings
    items = run.info.item_list(settings)
    originals = _originals(run, items, sample, seed)
    questions = [each.question for each in originals]
    Evidence(settings, questions).present_in_source(questions)  # raises if scans are lacking
    shown, ids = _unrendered(settings, originals), tuple(each.question.id for each in originals)
    of_twin = {
        name: settings.model_copy(update={"ablation": name, "seed": seed, "item_ids": ids})
        for name in TWIN_NAMES
    }
    chosen = {
        name: _alike(name, ablated_in_scope(items, CONFIGS, own), own, shown)
        for name, own in of_twin.items()
    }

    pairs, reasons, drawn = {}, {}, set(ids)
    records = {"original": [record for record in run.records if record.id in drawn]}
    folders = {name: stored.folder_of(run.path, name, seed) for name in chosen}
    for name, (taken, left_out) in chosen.items():
        asked = [twin.question.id for twin in taken]
        records[name] = rerun.ask(of_twin[name], asked, folders).records if taken else []
        pairs[name] = pairs_of(run.records, records[name])
        unanswered = [_NO_REPLY[r.status] for r in records[name] if r.status in _NO_REPLY]
        reasons[name] = dict(Counter([*left_out.values(), *unanswered]).most_common())
    figures = figures_of_twins(pairs, reasons)
    content = stored.TwinsFile(format_version=2, seed=seed, twins=figures).as_json()
    listing = run.path / stored.FOLDER / stored.LISTING
    stored.write_listing(listing, originals, chosen)
    write_json(run.path / stored.FOLDER / stored.FIGURES, content)
    write_reports([run], None, Settings.separate(flags)[0], shareable=False)
    table = naming_who_answered(run, twin_table(figures))
    notes = [" ".join(twins_conclusion(looking(pairs))), TWIN_MEANING]
    for name, each in figures.items():
        notes += [f"No {name} twin, {count:,}: {why}" for why, count in each.left_out.items()]
    notes.append(f"{listing} lists every item. The pairs are in {run.path / REPORT}.")
    result = AblationResult(content, records, [table], notes)
    result.twins = figures
    return result


@each_warning_once()
def ablate_or_twins(
    run: Run,
    given: Mapping[str, Any],
    size: int | None,
    function: ModelFunction | None = None,
    limit: Limit | None = None,
) -> AblationResult:
    """Whichever the flags of `braintrace ablate` ask for. Of repeats, it takes the first."""
    flags, run = dict(given), run.first
    sample, seed = flags.pop("sample", None), flags.pop("seed", 0)
    matched, names = flags.pop("matched", False), flags.pop("ablation", None)
    if flags.pop("twins", False):
        if matched or names:
            raise InputError("--matched and --ablation are for ablations, and not for --twins.")
        return _ablate_twins(rerun_of(run, flags, function, limit), flags, sample, seed)
    if sample:
        raise InputError("--sample goes with --twins. Without it, use --size.")
    rerun = rerun_of(run, flags, function, limit)
    return ablate(rerun, ablations_named(names), size, seed, matched=matched)
