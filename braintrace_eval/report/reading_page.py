"""This module writes the page on which a human reader answers the questions.

The page is made from questions alone, so it cannot leak an answer.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.evidence.cached_images import pixel_hash
from braintrace_eval.evidence.prompts import (
    conventions,
    series_caption,
    slice_caption,
    study_caption,
)
from braintrace_eval.items import Question, shuffled
from braintrace_eval.items.columns import DAYS
from braintrace_eval.items.taxonomy import ASKS_PLANE
from braintrace_eval.report.pages import fill_template
from braintrace_eval.runs.readers import ReadingCondition, ReadingHeader, fingerprint_of
from braintrace_eval.storage.files import digest, write_atomically

PAGE, IMAGES = "index.html", "images"
_DETAILS = {"n_shown_tps": "Number of visits", "shown_tp_labels": "Visits"}
_DETAILS |= dict.fromkeys(DAYS, "Day of each visit")


def _details(question: Question) -> Iterator[str]:
    """Yield the columns of the item list that a model is told, under plain names."""
    for name, value in question.metadata:
        plain = name.removeprefix("shown_").replace("_", " ").capitalize()
        yield f"{_DETAILS.get(name, plain)}: {value}"


def _address(image: str) -> str:
    """Return the URL that an image file has on the reading page, named by a hash of its pixels.

    The cache file's name would reveal the image's sequence and plane.
    """
    return f"{IMAGES}/{pixel_hash(image)[:20]}.png"


def _slice(image: str, caption: str) -> list[str | None]:
    """Convert an image file and its caption to the list that describes a slice in the viewer.

    The slice has no "shown" label and no mask outline.
    """
    return [_address(image), None, None, caption]


def _stack(study: int, series: str, plane: str | None, slices: list[Any]) -> dict[str, Any]:
    start = (len(slices) - 1) // 2 if series else 0
    return {"study": study, "series": series, "plane": plane, "start": start, "slices": slices}


def _as_unlabelled_stack(shown: Presentation) -> dict[str, Any]:
    """Put all of an instance's images in one unlabelled stack for the viewer.

    Without a legend, a model is not told which image is from which visit, so the reader is not told
    either.
    """
    slices = [
        _slice(image, f"image {number} of {len(shown.images)}")
        for number, image in enumerate(shown.images, 1)
    ]
    return {"studies": [["", ""]], "stacks": [_stack(0, "", None, slices)]}


def _as_labelled_stacks(question: Question, shown: Presentation) -> dict[str, Any]:
    """Return an instance's images for the viewer, grouped in stacks by visit, MRI series and plane.

    The labels use only what the model's legend says.
    """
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
        "notes": [*_details(question), *(conventions(shown.plan) if has_legend else ())],
        **(_as_labelled_stacks(question, shown) if has_legend else _as_unlabelled_stack(shown)),
    }


def write_reading(
    folder: Path,
    questions: Sequence[Question],
    presented: Mapping[str, Presentation],
    evidence: Evidence,
    shown: ReadingCondition,
) -> None:
    """Write the page on which a human reader answers these questions, and its images, to a folder.

    The items are shuffled, so that a reader who stops early has answered a random sample.
    """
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
