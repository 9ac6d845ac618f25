"""What an item's answer rests on, in words for a reviewer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from braintrace_eval.construct.facts import MASK
from braintrace_eval.construct.templates.subjects import Subject

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\s*\n\s*\n\s*")


class Quote(NamedTuple):
    study: int | None  # its position in the item, if it is one of the item's studies
    label: str
    text: str
    names: str = ""  # the diagnosis that it is quoted for


def source_of(s: Subject) -> str:
    if s.finding:
        return MASK if s.is_from_masks else f"report ({s.finding.source})"
    return "segmentation" if s.structure else "series name"


def _naming(diagnosis: str, s: Subject) -> Quote:
    """The latest sentence that names the diagnosis: in the item's studies, else in the others."""
    others = [study for study in s.patient.studies if study not in s.studies]
    for study in [*reversed(s.studies), *reversed(others)]:
        seen = s.lesion.at(study)
        report = f"{seen.quote if seen else ''}\n\n{s.patient.reports.get(study.study_uid, '')}"
        for sentence in reversed(_SENTENCE_END.split(report)):
            text = " ".join(sentence.split())
            if " ".join(diagnosis.casefold().split()) in text.casefold():
                at = s.studies.index(study) if study in s.studies else None
                label = "another study" if at is None else f"TP{at}"
                return Quote(at, f"Diagnosis, {label}", text, diagnosis)
    return Quote(None, "Diagnosis", f"No report at hand names {diagnosis}.", diagnosis)


def quotes_for(s: Subject, reference: str) -> Iterator[Quote]:
    """The quotes that support an item. `reference` is the text of its answer."""
    if s.finding:
        yield from (Quote(at, f"TP{at}", seen.quote) for at, seen in enumerate(s.seen))
        diagnoses = filter(None, (s.finding.diagnosis, *s.finding.differential))
        named = (_naming(name, s) for name in diagnoses if name in reference)
        yield from {quote.text: quote for quote in reversed([*named])}.values()
    elif s.structure:
        for at in range(len(s.studies)):
            volumes = (f"{name} {s.volumes(name)[at]:g} mL" for name in s.structures)
            yield Quote(at, f"TP{at}", "; ".join(volumes))
