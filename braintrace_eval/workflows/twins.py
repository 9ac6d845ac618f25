"""`braintrace ablate --twins`: does the answer follow the images?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from braintrace_eval.analysis.pairs import pairs_of, twin_figures
from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.evidence.selection import twins_in_scope
from braintrace_eval.feedback import each_warning_once
from braintrace_eval.files import write_json
from braintrace_eval.items import CONFIGS, Instance, ItemList, draw_sample
from braintrace_eval.items.twins import TWIN_NAMES, Twins
from braintrace_eval.models.function import ModelFunction
from braintrace_eval.runs import Run
from braintrace_eval.runs import twins as stored
from braintrace_eval.scoring import require_complete
from braintrace_eval.scoring.judges import NONE
from braintrace_eval.settings import Settings
from braintrace_eval.workflows import run as running
from braintrace_eval.workflows.ablate import asking_again
from braintrace_eval.workflows.report import write_reports


def _originals(run: Run, items: ItemList, sample: int | None, seed: int) -> list[Instance]:
    closed = [record for record in run.records if record.reference.options]
    if any(record.correct is None for record in closed):
        raise InputError(f"{run.path} has pending instances. Finish it first.")
    answered = {record.id for record in closed if record.status == "scored"}
    if not answered:
        raise InputError(f"{run.path} has no answer to a multiple-choice item, so it has no twins.")
    instances = [instance for instance in items.instances if instance.question.id in answered]
    return draw_sample(instances, sample, seed) if sample else instances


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
    has_same_words = original.prompt == twin.prompt or name == "other_patient"
    is_alike = (
        has_same_words and len(original.images) == len(twin.images) and not twin.plan.no_evidence
    )
    return None if is_alike else "its twin's studies do not have the same series"


def _alike(
    name: str, twins: Twins, settings: Settings, originals: Mapping[str, Presentation]
) -> Twins:
    shown = _unrendered(settings, twins.taken)
    ids = (twin.question.id for twin in twins.taken)
    unlike = {i: why for i in ids if (why := _why_unlike(name, originals.get(i), shown.get(i)))}
    taken = [twin for twin in twins.taken if twin.question.id not in unlike]
    return Twins(taken, twins.left_out | unlike)


@each_warning_once()
def ablate_twins(
    run: Run,
    flags: Mapping[str, Any],
    *,
    sample: int | None = None,
    seed: int = 0,
    function: ModelFunction | None = None,
) -> stored.TwinsFile:
    """Each twin is a run folder of its own. The run's report is written again, with the pairs."""
    settings, options, function = asking_again(run, flags, function)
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
        name: _alike(name, twins_in_scope(items, CONFIGS, own), own, shown)
        for name, own in of_twin.items()
    }
    stored.write_listing(run.path / stored.FOLDER / stored.LISTING, originals, chosen)

    figures = {}
    for name, (taken, left_out) in chosen.items():
        pairs, reasons = [], Counter(left_out.values())
        if taken:
            narrowed = of_twin[name].model_copy(
                update={"item_ids": tuple(t.question.id for t in taken)}
            )
            folder = stored.folder_of(run, name, seed).path
            twin = running.run(narrowed, options, CONFIGS, folder, function=function, report=False)
            require_complete(twin.records, NONE, "Run the same command again.")
            pairs = pairs_of(run.records, twin.records)
        reasons["a content filter refused its twin"] = len(taken) - len(pairs)
        figures[name] = twin_figures(pairs, dict((+reasons).most_common()))
    result = stored.TwinsFile(format_version=1, seed=seed, twins=figures)
    write_json(run.path / stored.FOLDER / stored.FIGURES, result.as_json())
    write_reports([run], None, Settings.separate(flags)[0], shareable=False)
    return result
