"""This module writes the prompts and image labels that a model is shown."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from braintrace_eval.core.errors import InputError, that_apply
from braintrace_eval.evidence.labels import ImageLabel
from braintrace_eval.evidence.presentation import Plan
from braintrace_eval.evidence.viewer.tool import TOOL_NAME, Viewable
from braintrace_eval.evidence.views import View
from braintrace_eval.imaging.overlays import RULER_TICK_MM
from braintrace_eval.imaging.slices import Cut
from braintrace_eval.items import Question, Timepoint
from braintrace_eval.items.taxonomy import ASKS_PLANE, ASKS_SEQUENCE, OPTION_LETTERS, SEQUENCE_NAMES
from braintrace_eval.storage.files import MIB, read_text

SYSTEM_PROMPT = (
    "You are a neuroradiologist reading one patient's serial brain MRI. "
    "When the question lists options, begin your reply with the letter of the one you choose; "
    "a short phrase may follow it. "
    "When it lists none, reply in two to five sentences that rest on what the images show. "
    "Never report a finding that you cannot see."
)

_CONVENTION = (
    "The images follow the radiological convention: the patient's left is on the right of the "
    "image. Anterior is at the top of an axial image and at the left of a sagittal one. Superior "
    "is at the top of coronal and sagittal images. Slices run from inferior to superior."
)
_RULER = f"The ruler at the bottom left of each image has ticks {RULER_TICK_MM} mm apart."
_CORNERS = "White corners mark the same place in every image, whether or not anything is there."


def system_prompt(path: Path | None) -> str:
    if path is None:
        return SYSTEM_PROMPT
    if text := "\n".join(read_text(path, MIB).splitlines()).strip():
        return text
    raise InputError(f"The system prompt {path} is empty.")


def study_caption(timepoint: Timepoint) -> str:
    return timepoint.label if timepoint.day is None else f"{timepoint.label}, day {timepoint.day}"


def sequence_caption(view: View) -> str:
    name = SEQUENCE_NAMES.get(view.sequence, view.sequence.upper())
    if view.series.contrast:
        return f"{name} after contrast"
    return f"{name} before contrast" if view.is_before_contrast else name


def slice_caption(view: View, template: str | None = None) -> str:
    """Return a caption with a view's sequence, plane and depth.

    The sequence or the plane is omitted if `template` asks about it.
    """
    cut, parts = view.cut, []
    if template != ASKS_SEQUENCE:
        parts.append(sequence_caption(view))
    if template != ASKS_PLANE:
        parts.append(cut.plane)
    if cut.projection:
        parts.append("maximum projection")
    elif cut.steps:
        parts.append(f"depth {cut.step / cut.steps:.0%}")
    elif view.level is not None:
        parts.append(f"level {view.level} mm")
    return ", ".join(parts)


def series_caption(view: View, template: str | None = None) -> str:
    """Return a caption with a view's sequence and plane, which the slices of a stack share.

    The sequence or the plane is omitted if `template` asks about it.
    """
    return slice_caption(view._replace(cut=Cut(view.cut.plane), level=None), template)


def caption(view: View, template: str | None = None) -> str:
    return f"{study_caption(view.timepoint)}, {slice_caption(view, template)}"


def conventions(plan: Plan) -> list[str]:
    """Return the legend's sentences on a plan's images: their orientation, and any ruler or marks.

    The caller ensures that the plan has a view.
    """
    style = plan.views[0].cut
    return that_apply([_CONVENTION, style.ruler and _RULER, style.corners and _CORNERS])


def _day(timepoint: Timepoint) -> float | None:
    with suppress(TypeError, ValueError):
        day = float(str(timepoint.day))
        return int(day) if day.is_integer() else day
    return None


def labels_of(views: Sequence[View], earlier: int, template: str | None) -> tuple[ImageLabel, ...]:
    """Return the labels of a message's images, which follow `earlier` images of other messages.

    No label gives away the answer to `template`.
    """
    found, in_stack = [], Counter[object]()
    for number, view in enumerate(views, earlier + 1):
        sequence = None if template == ASKS_SEQUENCE else sequence_caption(view)
        plane = None if template == ASKS_PLANE else view.cut.plane
        text, stack = (
            f"image {number}: {caption(view, template)}",
            (view.timepoint, sequence, plane),
        )
        visit = view.timepoint.label, _day(view.timepoint)
        found.append(ImageLabel(text, *visit, sequence, plane, in_stack[stack]))
        in_stack[stack] += 1
    return tuple(found)


def labels(question: Question, plan: Plan) -> tuple[ImageLabel, ...]:
    return labels_of(plan.views, len(plan.earlier), question.template)


def metadata_lines(question: Question) -> list[str]:
    return [f"{name}: {value}" for name, value in question.metadata]


def _labels(views: Sequence[View]) -> str:
    return ", ".join(dict.fromkeys(view.timepoint.label for view in views))


def _where_images_are(plan: Plan) -> list[str]:
    """Return the prompt line that tells the model where each timepoint's images are.

    They are either in this message or in earlier messages. The result is a list of one line.
    """
    new = (
        f"This message has those of {_labels(plan.views)}." if plan.views else "This one has none."
    )
    return [f"Earlier messages have the images of {_labels(plan.earlier)}. {new}"]


def _viewer_guide(offered: Viewable) -> list[str]:
    studies = (
        f"{study_caption(timepoint)}: {', '.join(sequences)}"
        for timepoint, sequences in offered.studies.items()
    )
    return [
        f"You have no images yet. Call the tool {TOOL_NAME}(study, sequence, plane, position) to "
        f"see a slice, at most {offered.limit} in all. Then answer, with no call.",
        "The studies, oldest first, and their sequences:",
        *studies,
        _CONVENTION,
    ]


def user_prompt(question: Question, plan: Plan, *, has_legend: bool) -> str:
    lines = metadata_lines(question)
    if plan.viewable:
        lines += _viewer_guide(plan.viewable)
    if plan.earlier:
        lines += _where_images_are(plan)
    if has_legend and plan.views:
        lines += [*conventions(plan), *map(str, labels(question, plan))]
    lines.append(f"Question: {question.text}")
    if question.options:
        lines.append("Options:")
        lettered = zip(OPTION_LETTERS, question.options, strict=False)
        lines += [f"{letter}) {text}" for letter, text in lettered]
    return "\n".join(lines)
