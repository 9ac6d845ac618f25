"""`braintrace ablate --twins` tests whether a model's answer changes when the images do."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from braintrace_eval.analysis.pairs import figures_of_twins, looking, pairs_of
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import each_warning_once
from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.evidence.ablations import ABLATIONS, TWIN_NAMES, Ablated
from braintrace_eval.evidence.planning import Planner
from braintrace_eval.evidence.selection import ablated_in_scope
from braintrace_eval.items import CONFIGS, Instance, ItemList, draw_sample
from braintrace_eval.models.function import ModelFunction
from braintrace_eval.report.headline import naming_who_answered
from braintrace_eval.report.twins import TWIN_MEANING, twin_table, twins_conclusion
from braintrace_eval.runs import Run
from braintrace_eval.runs import twins as stored
from braintrace_eval.runs.folder import REPORT, TWINS
from braintrace_eval.storage.files import write_json
from braintrace_eval.workflows.ablate import (
    AblationResult,
    ablate,
    ask_about,
    draw,
    eligible_records,
    job_of,
    with_recorded_cost_settings,
)
from braintrace_eval.workflows.plan import Stage, ablations_named, plan_ablations, plan_twins
from braintrace_eval.workflows.report import write_reports
from braintrace_eval.workflows.run import JobContext

_NO_REPLY = {"rejected": "a content filter refused its twin", "error": "its twin stayed pending"}


def _originals(run: Run, items: ItemList, sample: int | None, seed: int) -> list[Instance]:
    """Return the run's answered multiple-choice instances, or a sample, to make twins from.

    A sample also keeps the instances whose twins were asked before. Raise `InputError` if any
    multiple-choice instance is pending, or none is answered.
    """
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
    """Return the input of each instance whose scans are available, without rendering images."""
    questions = [instance.question for instance in instances]
    evidence = Evidence(settings, questions)
    shown = evidence.present_unrendered(questions)
    _, unreadable = evidence.jobs(each.plan for each in shown.values())
    return {
        q.id: shown[q.id]
        for q in questions
        if q.id in shown and unreadable.isdisjoint(evidence.studies_of(q))
    }


def _why_unpairable(
    name: str, original: Presentation | None, twin: Presentation | None
) -> str | None:
    """Return why a twin's input cannot be paired with its original's input, or None if it can.

    Both need the same number of images, and the same prompt unless the named kind of twin uses
    donors. Otherwise a model could tell the two apart without looking at the images.
    """
    if original is None or twin is None:
        return "its scans are not at hand"
    has_same_words = original.prompt == twin.prompt or ABLATIONS[name].uses_donors
    is_alike = (
        has_same_words and len(original.images) == len(twin.images) and not twin.plan.no_evidence
    )
    return None if is_alike else "its twin's studies do not have the same series"


def _pairable_twins(
    name: str, twins: Ablated, settings: Settings, originals: Mapping[str, Presentation]
) -> Ablated:
    """Return the twins that can be paired with their originals, and why the others are excluded."""
    shown = _unrendered(settings, twins.taken)
    planner = Planner(settings)
    unlike = {
        q.id: why
        for q, _, _ in twins.taken
        if (
            why := planner.why_unaskable(q)
            or _why_unpairable(name, originals.get(q.id), shown.get(q.id))
        )
    }
    taken = [twin for twin in twins.taken if twin.question.id not in unlike]
    return Ablated(taken, twins.left_out | unlike)


def ask_twins(
    run: Run, stage: Stage, context: JobContext, sample: int | None = None
) -> AblationResult:
    """Ask the model the twins of a run's items, and return the scores of the pairs.

    `sample` limits the number of new items. The scores are saved, and the run's report is updated.
    """
    jobs, context = {str(job.config.ablation): job for job in stage.jobs}, context.covering(stage)
    settings = stage.jobs[0].config.replace(ablation=None)
    items, seed = context.items, settings.seed
    assert items
    originals = _originals(run, items, sample, seed)
    questions = [each.question for each in originals]
    Evidence(settings, questions).present_in_source(questions)  # raises if scans are lacking
    shown, ids = _unrendered(settings, originals), tuple(each.question.id for each in originals)
    twin_configs = {name: job.config.replace(item_ids=ids) for name, job in jobs.items()}
    chosen = {
        name: _pairable_twins(name, ablated_in_scope(items, CONFIGS, own), own, shown)
        for name, own in twin_configs.items()
    }

    pairs, reasons, drawn = {}, {}, set(ids)
    runs = {"original": replace(run, records=[r for r in run.records if r.id in drawn])}
    for name, (taken, left_out) in chosen.items():
        asked = [twin.question.id for twin in taken]
        runs[name] = ask_about(jobs[name], asked, context) if taken else replace(run, records=[])
        pairs[name] = pairs_of(run.records, records := runs[name].records)
        unanswered = [_NO_REPLY[r.status] for r in records if r.status in _NO_REPLY]
        reasons[name] = dict(Counter([*left_out.values(), *unanswered]).most_common())
    figures = figures_of_twins(pairs, reasons)
    content = stored.TwinsFile(format_version=2, seed=seed, twins=figures).as_json()
    listing = run.path / TWINS / stored.LISTING
    stored.write_listing(listing, originals, chosen)
    write_json(run.path / TWINS / stored.FIGURES, content)
    places = settings.model_dump(include={"items", "scans", "cache", "system_prompt"})
    write_reports([run], None, places, shareable=False)
    table = naming_who_answered(run, twin_table(figures))
    notes = [" ".join(twins_conclusion(looking(pairs))), TWIN_MEANING]
    for name, each in figures.items():
        notes += [f"No {name} twin, {count:,}: {why}" for why, count in each.left_out.items()]
    notes.append(f"{listing} lists every item. The pairs are in {run.path / REPORT}.")
    result = AblationResult(content, runs, [table], notes)
    result.twins = figures
    return result


@each_warning_once()
def ablate_or_twins(
    run: Run, given: Mapping[str, Any], size: int | None, function: ModelFunction | None = None
) -> AblationResult:
    """Execute the ablations or twins that the flags of `braintrace ablate` ask for, on a run.

    Return their scores. `size` is the number of items to ablate. Only the first repeat is used.
    """
    flags, run = dict(given), run.first
    sample, seed = flags.pop("sample", None), flags.pop("seed", 0)
    matched, named = flags.pop("matched", False), flags.pop("ablation", None)
    wants_twins = flags.pop("twins", False)
    if wants_twins and (matched or named):
        raise InputError("--matched and --ablation are for ablations, and not for --twins.")
    if sample and not wants_twins:
        raise InputError("--sample goes with --twins. Without it, use --size.")
    original = job_of(run, flags, function)
    items = run.info.item_list(original.config)
    context = JobContext(function, items=items)
    if wants_twins:
        stage = with_recorded_cost_settings(plan_twins(original, seed), run, flags)
        return ask_twins(run, stage, context, sample)
    names = ablations_named(named)
    ids, sample_name = draw(eligible_records(run, items, names), size, seed, matched=matched)
    stage = with_recorded_cost_settings(plan_ablations(original, names, sample_name), run, flags)
    return ablate(run, stage, context, ids, matched=matched)
