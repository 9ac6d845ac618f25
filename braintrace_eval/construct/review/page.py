"""This module writes the review page, which shows one card for each item."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.construct.accounting import Fate
from braintrace_eval.construct.alignment import RegisteredPair
from braintrace_eval.construct.candidates import CHECKED, QUOTES, Quote
from braintrace_eval.construct.facts import CohortStudy, Exclusion
from braintrace_eval.construct.review.decisions import Decisions
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.items import Instance
from braintrace_eval.items.columns import BUILT_DAYS, EVIDENCE_CHECK
from braintrace_eval.items.rows import Row
from braintrace_eval.items.taxonomy import in_usual_order, plain_name
from braintrace_eval.report.inputs import Gallery
from braintrace_eval.report.pages import fill_template
from braintrace_eval.storage.files import write_atomically

PAGE = "review.html"


def _part(instance: Instance, quotes: Sequence[Quote]) -> dict[str, Any]:
    """Return a review card's data for one instance: question, answer and relevant `quotes`."""
    question, reference, _ = instance
    answer = reference.answer_text
    studies = [timepoint.position for timepoint in question.timepoints]
    own = [q for q in quotes if (q.names in answer if q.names else q.study in studies)]
    return {
        "step": question.step_id and plain_name("step", question.step_id),
        "question": question.text,
        "options": question.options,
        "answer": answer,
        "studies": studies,
        "quotes": [[quote.label, quote.text] for quote in own],
    }


def _registration_notes(row: Row, pairs: Sequence[RegisteredPair]) -> list[str]:
    """Return a line of text for each registration in `pairs` that aligns the visits of an item."""
    names = {uid: f"TP{at}" for at, uid in enumerate(row["study_uids"])}
    shown = [
        pair
        for pair in pairs
        if pair.aligned == "yes" and pair.to_sequence.removesuffix("-ce") in row["input_modalities"]
    ]
    direct = [p for p in shown if {p.study_uid, p.to_study_uid} <= names.keys()]
    indirect = [p for p in shown if names.keys() & {p.study_uid, p.to_study_uid}]
    are_direct = names.keys() <= {u for p in direct for u in (p.study_uid, p.to_study_uid)}
    lines = []
    for pair in direct if are_direct else indirect:
        if len(names) > 1 and pair.study_uid != pair.to_study_uid:
            both = (names.get(uid, "another study") for uid in (pair.to_study_uid, pair.study_uid))
            moved = f"a move of {pair.shift_mm:g} mm and {pair.rotation_degrees:g}°"
            is_alike = pair.sequence == pair.to_sequence
            enough = CRITERIA.min_fit if is_alike else CRITERIA.min_fit_across_sequences
            fit = f"fit {pair.fit:.2f}, where {enough} is enough"
            if pair.fit < enough:
                fit = f"fine fit {pair.fine_fit:.2f}, where {CRITERIA.min_fine_fit} is enough"
            lines.append(f"{' and '.join(both)} are aligned well, after {moved}: {fit}.")
    return lines


def card(
    row: Row,
    instances: Sequence[Instance],
    stacks: Sequence[Mapping[str, Any]],
    pairs: Sequence[RegisteredPair],
) -> str:
    """Return the data that the review page shows for one item, as JSON text.

    Text takes far less memory than a dictionary while it waits for the page to be written.
    """
    days = row[BUILT_DAYS] if len(row["study_uids"]) > 1 else []
    made = {
        "id": row["item_id"],
        "template": row["template"],
        "kind": plain_name("template", row["template"]),
        "is3d": instances[0].reference.config == "3D",
        "patient": row["patient_id_anon"],
        "source": json.loads(row["rubric_json"])["evidence_source"],
        "isChecked": row[EVIDENCE_CHECK] == CHECKED,
        "studies": [
            [f"TP{at}, day {days[at]}" if days else f"TP{at}", uid]
            for at, uid in enumerate(row["study_uids"])
        ],
        "parts": [_part(instance, row[QUOTES]) for instance in instances],
        "fits": _registration_notes(row, pairs),
        "stacks": stacks,
    }
    return json.dumps(made, separators=(",", ":"))


def _in_review_order(rows: Sequence[Row]) -> list[Row]:
    """Return item rows sorted by patient, then template, so that each brain is reviewed once."""
    return sorted(
        rows,
        key=lambda r: (r["patient_id_anon"], r["template"], r["study_uids"], r["track"] == "3D"),
    )


def excluded_for_page(
    page: Path,
    unasked: Iterable[Fate],
    exclusions: Iterable[Exclusion],
    studies: Iterable[CohortStudy],
) -> dict[str, dict[str, list[Any]]]:
    """Return, by patient id, the exclusions of visits and the lesions that gave no question.

    The lesions' pictures are put beside the page. The largest lesion comes first.
    """
    gallery, visit_of, earlier = Gallery(page), {}, Counter[str]()
    for study in studies:
        earlier[study.patient_uid] += 1
        visit_of[study.study_uid] = study.patient_uid, f"Visit {earlier[study.patient_uid]}"
    found: dict[str, dict[str, list[Any]]] = defaultdict(lambda: {"visits": [], "lesions": []})
    for each in (each for each in exclusions if each.subject in visit_of):
        patient, visit = visit_of[each.subject]
        found[patient]["visits"].append(f"{visit}: {each.reason}. {each.detail}")
    for fate in sorted(unasked, key=lambda fate: -fate.site.volume_ml):
        patient, visit = visit_of[fate.site.study_uid]
        about = f"{fate.as_exclusion.detail} {visit}."
        found[patient]["lesions"].append([about, fate.reason, gallery.add(fate.site.picture)])
    return dict(sorted(found.items()))


def write_page(
    page: Path,
    rows: Sequence[Row],
    cards: Mapping[str, str],
    decisions: Decisions,
    key: str,
    pairs: Sequence[RegisteredPair],
    excluded: Mapping[str, Mapping[str, Sequence[Any]]],
) -> None:
    """Write the HTML review page, with each item's card and the decisions made so far.

    The browser stores the reviewer's work under `key`.
    """

    def items() -> Iterator[dict[str, Any]]:
        for item_id in (row["item_id"] for row in _in_review_order(rows)):
            log = decisions.entries[item_id]
            yield json.loads(cards[item_id]) | {
                "log": [entry._asdict() for entry in log],
                "replaced": [entry.id for entry in log if entry.id in decisions.replaced],
            }

    counts = Counter(row["template"] for row in rows)
    templates = {t: plain_name("template", t) for t in in_usual_order("template", counts)}
    patients = sorted({row["patient_id_anon"] for row in rows})
    parts = fill_template(
        "review.html",
        items=items(),
        templates=templates,
        patients=patients,
        pairs=sorted(pairs, key=lambda pair: pair.fit),
        excluded=excluded,
        criteria=CRITERIA,
        settings={"key": key},
    )
    write_atomically(page, parts)
