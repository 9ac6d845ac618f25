"""The page on which a person answers. It is made from questions alone, so it can leak no answer."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.evidence.cached_images import pixel_hash
from braintrace_eval.evidence.prompts import (
    conventions,
    metadata_lines,
    series_caption,
    slice_caption,
    study_caption,
)
from braintrace_eval.items import Question, shuffled
from braintrace_eval.items.taxonomy import ASKS_PLANE
from braintrace_eval.report.pages import fill_template
from braintrace_eval.runs.readers import ReadingCondition, ReadingHeader, fingerprint_of
from braintrace_eval.storage.files import digest, write_atomically

PAGE, IMAGES = "index.html", "images"


def _address(image: str) -> str:
    """A cache file's own name would tell its sequence and plane."""
    return f"{IMAGES}/{pixel_hash(image)[:20]}.png"


def _slice(image: str, caption: str) -> list[str | None]:
    """In the viewer's form, with neither a review's mark nor a mask's outline."""
    return [_address(image), None, None, caption]


def _stack(study: int, series: str, plane: str | None, slices: list[Any]) -> dict[str, Any]:
    start = (len(slices) - 1) // 2 if series else 0
    return {"study": study, "series": series, "plane": plane, "start": start, "slices": slices}


def _as_a_pile(shown: Presentation) -> dict[str, Any]:
    """With no legend, a model is not told which image is of which study."""
    slices = [
        _slice(image, f"image {number} of {len(shown.images)}")
        for number, image in enumerate(shown.images, 1)
    ]
    return {"studies": [["", ""]], "stacks": [_stack(0, "", None, slices)]}


def _by_legend(question: Question, shown: Presentation) -> dict[str, Any]:
    """In stacks, by no more than the legend says."""
    template, views = question.template, shown.plan.views
    studies = list(dict.fromkeys(study_caption(view.timepoint) for view in views))
    stacks = defaultdict(list)
    for number, (view, image) in enumerate(zip(views, shown.images, strict=True), 1):
        study = studies.index(study_caption(view.timepoint))
        plane = None if template == ASKS_PLANE else view.cut.plane
        caption = f"image {number}: {slice_caption(view, template)}"
        stacks[study, series_caption(view, template), plane].append(_slice(image, caption))
    return {
        "studies": [[title, ""] for title in studies],
        "stacks": [_stack(*key, slices) for key, slices in stacks.items()],
    }


def _instance(question: Question, shown: Presentation, *, has_legend: bool) -> dict[str, Any]:
    return {
        "id": question.id,
        "fingerprint": fingerprint_of(question),
        "question": question.text,
        "options": question.options,
        "notes": [*metadata_lines(question), *(conventions(shown.plan) if has_legend else ())],
        **(_by_legend(question, shown) if has_legend else _as_a_pile(shown)),
    }


def write_reading(
    folder: Path,
    questions: Sequence[Question],
    presented: Mapping[str, Presentation],
    evidence: Evidence,
    shown: ReadingCondition,
) -> None:
    """Items are shuffled, so whatever a reader gets through is a random sample."""
    steps = defaultdict(list)
    for question in questions:
        steps[question.item_id].append(question)
    instances = [
        _instance(each, presented[each.id], has_legend=evidence.has_legend(each))
        | {"step": each.step_id and [number, len(steps[item_id])]}
        for item_id in shuffled(steps, f"reading {evidence.settings.seed}")
        for number, each in enumerate(steps[item_id], 1)
    ]
    key = digest(instances, evidence.system_prompt)[:16]
    (folder / IMAGES).mkdir(parents=True, exist_ok=True)
    for image in {image for question in questions for image in presented[question.id].images}:
        shutil.copyfile(image, folder / _address(image))
    header = ReadingHeader(format="braintrace-reading", reading=key, shown=shown)
    page = fill_template(
        "reading.html",
        items=instances,
        closed=sum(bool(question.options) for question in questions),
        system_prompt=evidence.system_prompt,
        images=IMAGES,
        settings={"key": key, "aboutTheFile": header.model_dump(mode="json")},
    )
    write_atomically(folder / PAGE, page)
