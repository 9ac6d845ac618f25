"""An instance as a row, for the dataset and for lm-eval's documents alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import to_json

from braintrace_eval.evidence import Presentation, Selection

DatasetRow = dict[str, Any]


def rows(selection: Selection, presented: Mapping[str, Presentation]) -> Iterator[DatasetRow]:
    """The selection's instances that are in `presented`. Images are paths into the cache."""
    condition = selection.condition.model_dump_json()
    for question, reference, extra in selection.instances:
        if (shown := presented.get(question.id)) is None:
            continue
        marks = {
            "no_evidence": shown.plan.no_evidence,
            "is_released": bool(reference.rubric) and selection.items.origin == "released",
        }
        if any(marks.values()):
            reference = reference.model_copy(update=marks)
        yield {
            "id": question.id,
            "item_id": question.item_id,
            "step_id": question.step_id,
            "patient_id": reference.patient_id,
            "level": reference.level,
            "template": reference.template,
            "sub_category": reference.sub_category,
            "answer_type": reference.answer_type,
            "question": question.text,
            "options": list(question.options),
            "system_prompt": shown.system_prompt,
            "prompt": shown.prompt,
            "images": shown.images,
            "image_names": shown.image_names,
            "absent_series": [" ".join(series) for series in shown.plan.absent],
            "no_evidence": shown.plan.no_evidence,
            "volume": shown.volume,
            "condition": condition,
            "reference": reference.model_dump_json(),
            "extra": to_json(extra, serialize_unknown=True, bytes_mode="hex").decode(),
        }
