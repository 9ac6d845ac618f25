"""`braintrace export`: prompts and images for another tool, or for training."""

from collections.abc import Sequence
from pathlib import Path

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.exports import AUTHORS, FOR_TRAINING, FORMATS, authors, write_export
from braintrace_eval.exports.folder import ExportFolder
from braintrace_eval.items import Config, ItemList, load_items
from braintrace_eval.settings import Settings

_NOT_FOR_TRAINING = (
    "cannot be exported for training: a model that has learnt a test's answers can no longer be "
    "measured by it. Build items from other patients with `braintrace build --train-share`, and "
    "export their train split."
)


def _training_items(items: ItemList, settings: Settings) -> ItemList:
    if items.origin == "released":
        raise InputError(f"The released items {_NOT_FOR_TRAINING}")
    if items.split != "train" and items.training_file:
        items = load_items(str(items.training_file), settings.show_columns)
    if items.split != "train":
        raise InputError(f"{items.path} has no train split. Its test items {_NOT_FOR_TRAINING}")
    return items


def open_export(
    settings: Settings,
    configs: Sequence[Config],
    out: Path,
    format_: str | None,
    split: str | None = None,
    *,
    references: bool = False,
) -> ExportFolder:
    """Refuses, before anything is rendered, what could not be written."""
    format_ = format_ or (FOR_TRAINING if split == "train" else "datasets")
    if format_ not in FORMATS:
        raise InputError(f"Unknown --format {format_!r}. Choose {', '.join(FORMATS)}.")
    if split not in (None, "train", "test"):
        raise InputError(f"Unknown --split {split!r}. Choose train or test.")
    if (format_, split) == (FOR_TRAINING, "test"):
        raise InputError(f"Test items {_NOT_FOR_TRAINING}")
    if format_ == AUTHORS and references:
        raise InputError("The authors' layout holds no references: their tools read the item list.")
    items = load_items(settings.items, settings.show_columns)
    if split == "train" or format_ == FOR_TRAINING:
        items = _training_items(items, settings)
    volumes = {"volumes": format_ == AUTHORS}
    selection = Selection.of(settings.model_copy(update=volumes), configs, items)
    if format_ == AUTHORS:
        authors.check_paths(selection, out)
    return ExportFolder(
        out, format_, selection, has_references=references or format_ == FOR_TRAINING
    )


def export(folder: ExportFolder) -> int:
    """Returns the number of instances."""
    return write_export(folder, folder.selection.prepare())
