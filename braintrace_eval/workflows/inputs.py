"""`show`, `read` and `export` write out a model's input for a person or for another tool."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import InputError, count, some
from braintrace_eval.core.progress import log
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.prompts import caption
from braintrace_eval.exports import AUTHORS, FOR_TRAINING, FORMATS, WITH_LEGEND, authors
from braintrace_eval.exports.folder import ExportFolder
from braintrace_eval.imaging.contact_sheet import contact_sheet
from braintrace_eval.items import CONFIGS, Config, ItemList, Question
from braintrace_eval.items.giveaways import without_given_away
from braintrace_eval.items.item_list import TEST, TRAIN, credit_for, in_split
from braintrace_eval.report.reading_page import write_reading
from braintrace_eval.runs.readers import ReadingCondition
from braintrace_eval.storage.files import write_atomically

_NOT_FOR_TRAINING = (
    "cannot be exported for training: a model that has learnt a test's answers can no longer be "
    "measured by it. Build items from other patients with `braintrace build --train-share`, and "
    "export their train split."
)


def show(settings: Settings, instance_id: str, sheet: Path) -> tuple[Presentation, str | None]:
    """Return a model's exact input for one instance id, and the images' credit if they have one.

    Any images are written as a contact sheet.
    """
    items = open_items(settings)
    found = [instance for instance in items.instances if instance.question.id == instance_id]
    if not found:
        steps = [i.question.id for i in items.instances if i.question.item_id == instance_id]
        raise InputError(
            f"{instance_id} is a case. Name a step: {some(steps, 6)}."
            if steps
            else f"The item list has no instance {instance_id!r}. "
            f"Its first is {items.instances[0].question.id}."
        )
    item_settings = settings.model_copy(update={"item_ids": (found[0].question.item_id,)})
    selection = Selection.of(item_settings, CONFIGS, items)
    if not (own := [i for i in selection.instances if i.question.id == instance_id]):
        raise InputError(f"The ablation {settings.ablation} does not apply to {instance_id}.")
    shown = replace(selection, instances=own).prepare()[instance_id]
    if shown.images:
        labels = [f"{n}. {caption(view)}" for n, view in enumerate(shown.plan.views, 1)]
        ablation = f", {settings.ablation}" if settings.ablation else ""
        setting = f"protocol {settings.protocol}{ablation}"
        title = f"{instance_id}, {setting}. Each image is sent alone, with no text drawn on it."
        content = io.BytesIO()
        labelled = list(zip(labels, shown.load().images, strict=True))
        contact_sheet(title, labelled).save(content, "PNG")
        write_atomically(sheet, content.getvalue())
    return shown, credit_for(items.origin)


def make_reading(settings: Settings, configs: Sequence[Config], out: Path) -> list[Question]:
    """Write a folder in which a person answers what a model is asked, and return the questions.

    Like a model, a human reader is not asked a question that has no image. Unlike a model, a reader
    remembers, so a question is also left out if another one gives its answer away.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(
            f"{out} is not empty, and a reader may be at work in it. Choose a new --out."
        )
    selection = Selection.of(settings, configs, open_items(settings))
    presented = {id_: shown for id_, shown in selection.prepare().items() if shown.images}
    questions = [question for question in selection.questions if question.id in presented]
    if not questions:
        raise InputError("None of these instances has an image. Run `braintrace check` to see why.")
    independent = without_given_away(questions, settings.seed)
    if left_out := len(questions) - len(independent):
        log.warning(
            "Left out %s, whose answers the captions or words of other questions give away.",
            count(left_out, "question"),
        )
    shown = ReadingCondition(
        **selection.condition.model_dump(include=set(ReadingCondition.model_fields))
    )
    write_reading(out, independent, presented, selection.evidence, shown)
    return independent


def _training_items(items: ItemList, settings: Settings) -> ItemList:
    """Return a list's train split, or the validation split if it is that. Refuse test items."""
    if items.origin == "released":
        raise InputError(f"The released items {_NOT_FOR_TRAINING}")
    if items.split != TEST and settings.split in (None, items.split):
        return items
    if TRAIN not in items.split_files:
        raise InputError(f"{items.path} has no train split. Its test items {_NOT_FOR_TRAINING}")
    return in_split(items, TRAIN, settings.show_columns)


def open_export(
    settings: Settings,
    configs: Sequence[Config],
    out: Path,
    format_: str | None,
    *,
    references: bool = False,
) -> ExportFolder:
    """Return the folder object for an export of these tracks to `out`, without rendering anything.

    Raise `InputError` if the format, the split or the folder is unsuitable.
    """
    split = settings.split
    format_ = format_ or (FOR_TRAINING if split == TRAIN else "datasets")
    if format_ not in FORMATS:
        raise InputError(f"Unknown --format {format_!r}. Choose {', '.join(FORMATS)}.")
    if (format_, split) == (FOR_TRAINING, TEST):
        raise InputError(f"Test items {_NOT_FOR_TRAINING}")
    if format_ == AUTHORS and references:
        raise InputError("The authors' layout holds no references: their tools read the item list.")
    items = open_items(settings.replace(split=None) if split == TRAIN else settings)
    if split == TRAIN or format_ == FOR_TRAINING:
        items = _training_items(items, settings)
    legend = settings.legend or format_ in WITH_LEGEND
    selection = Selection.of(
        settings.replace(volumes=format_ == AUTHORS, legend=legend), configs, items
    )
    if format_ == AUTHORS:
        authors.check_paths(selection, out)
    return ExportFolder(
        out, format_, selection, has_references=references or format_ == FOR_TRAINING
    )
