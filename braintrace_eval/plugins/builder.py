"""This module makes the dataset's rows, and has the `datasets` builder that serves them.

lm-eval's documents are the same rows.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

import datasets
import pyarrow as pa
from pydantic_core import to_json

from braintrace_eval import __version__
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import without_progress
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.items import CONFIGS, Instance, as_configs, open_ms
from braintrace_eval.items.item_list import TEST, in_split
from braintrace_eval.storage.files import sha256

_TEXT = datasets.Value("string")
FEATURES = datasets.Features(
    {
        "id": _TEXT,
        "item_id": _TEXT,
        "step_id": _TEXT,
        "patient_id": _TEXT,
        "level": datasets.Value("int32"),
        "template": _TEXT,
        "sub_category": _TEXT,
        "answer_type": _TEXT,
        "question": _TEXT,
        "options": datasets.List(_TEXT),
        "system_prompt": _TEXT,
        "prompt": _TEXT,
        "images": datasets.List(datasets.Image()),
        "image_labels": datasets.List(_TEXT),
        "prompt_without_labels": _TEXT,
        "image_names": datasets.List(_TEXT),
        "absent_series": datasets.List(_TEXT),
        "no_evidence": datasets.Value("bool"),
        "volume": _TEXT,
        "condition": _TEXT,
        "reference": _TEXT,
        "extra": _TEXT,
    }
)
_BUILDER_ARGUMENTS = {
    "cache_dir", "dataset_name", "hash", "base_path", "info", "features", "token", "repo_id",
    "data_files", "storage_options", "writer_batch_size",
}  # fmt: skip

DatasetRow = dict[str, Any]


def rows(selection: Selection, presented: Mapping[str, Presentation]) -> Iterator[DatasetRow]:
    """Yield a dataset row for each selected instance that has an entry in `presented`.

    A row's images are the paths of files in the image cache.
    """
    condition = selection.condition.model_dump_json()
    for question, reference, extra in selection.instances:
        if (shown := presented.get(question.id)) is None:
            continue
        marks = {
            "no_evidence": shown.plan.no_evidence,
            "is_released": bool(reference.rubric) and selection.items.origin == "released",
            "split": selection.items.split if selection.items.split != TEST else None,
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
            **shown.label_columns,
            "image_names": shown.image_names,
            "absent_series": [" ".join(series) for series in shown.plan.absent],
            "no_evidence": shown.plan.no_evidence,
            "volume": shown.volume,
            "condition": condition,
            "reference": reference.model_dump_json(),
            "extra": to_json(extra, serialize_unknown=True, bytes_mode="hex").decode(),
        }


def _table(dataset_rows: list[DatasetRow]) -> pa.Table:
    """Convert dataset rows to an Arrow table.

    This bypasses `datasets`, which would take a second to encode the image paths one by one.
    """
    stored = [row | {"images": [{"path": path} for path in row["images"]]} for row in dataset_rows]
    return pa.Table.from_pylist(stored, FEATURES.arrow_schema)


class BrainTRACE(datasets.ArrowBasedBuilder):
    """This `datasets` builder joins the BrainTRACE items with images rendered from your scans.

    `datasets.load_dataset("brainTRACE", TRACK, **settings)` creates this builder for you. Use the
    class directly if you have turned the import hook off, or need a builder's other methods.

    Each row is one instance: a question, or one step of a case. Unless `no_evidence` is true,
    send a model the row's `system_prompt`, then each of `image_labels` followed by its image in
    `images` (PIL images), and then `prompt_without_labels`. If the model takes all images first,
    send `images` and then `prompt`, which lists the labels as a legend. The column
    `reference` has the correct answer and all else that the metric needs. The split is `test`. A
    built item list can also have the splits `train` and `validation`.

    Images that are rendered from MR-RATE may not be redistributed, so do not share such a dataset
    or push it to the Hub.

    Args:
        config_name: The track to load: `"broad"`, `"3D"` or `"case"`. It must be given.
        **arguments: Settings, and the usual keywords of a `datasets` builder such as `cache_dir`.
            These settings decide the rows. Each has the meaning and the default that it has in
            `brainTRACE.run`:

            - The data: `items`, `scans` (or `data_dir`), `cache` and `workers`.
            - Which items: `levels`, `templates`, `sample`, `seed`, `item_ids` and `allow_missing`.
            - What the model is shown: `protocol`, `ablation`, `image_cap`, `legend`, `volumes`,
              `system_prompt` and `show_columns`.

    Raises:
        InputError: The track is missing or unknown, a setting is unknown or invalid, `mode` is not
            `"single"`, or `data_files` is given instead of `items`.

    Example:
        ```python
        import brainTRACE

        builder = brainTRACE.BrainTRACE("case", sample=2)
        builder.download_and_prepare()
        row = builder.as_dataset(split="test")[0]
        print(row["prompt"], len(row["images"]))
        ```
    """

    BUILDER_CONFIGS = tuple(datasets.BuilderConfig(name, version="1.0.0") for name in CONFIGS)

    def __init__(self, config_name: str | None = None, **arguments: Any) -> None:
        if config_name is None:
            raise InputError('Name a config: load_dataset("brainTRACE", "broad"), "3D" or "case".')
        self._configs = as_configs(config_name)
        inherited = {name: arguments.pop(name) for name in _BUILDER_ARGUMENTS & arguments.keys()}
        if inherited.get("data_files"):
            raise InputError("Give the item list as items=, not data_files=.")
        data_dir = arguments.pop("data_dir", None)
        arguments["scans"] = arguments.get("scans") or data_dir
        self._settings = Settings.resolve(**arguments)
        self._settings.require_single_mode("A dataset")
        self._rows: dict[str, list[DatasetRow]] | None = None  # by split
        super().__init__(config_name=config_name, **inherited | {"dataset_name": "braintrace"})

    def _info(self) -> datasets.DatasetInfo:
        if open_ms.is_named_by(self._settings.items):
            description = f"The public item list {open_ms.NAME}, version {open_ms.VERSION}."
            return datasets.DatasetInfo(description, license=open_ms.CREDIT, features=FEATURES)
        return datasets.DatasetInfo(
            description="BrainTRACE items, joined with images from the user's own MR-RATE.",
            license="Items: CC-BY-NC-SA-4.0. Images: MR-RATE's agreement; do not redistribute.",
            features=FEATURES,
        )

    def _selections(self) -> dict[str, Selection]:
        """Select this builder's track from each split, and return the selections by split name.

        A built item list may have several splits, and a track may have items in only some.
        """
        settings = self._settings
        named = open_items(settings)
        has_others = named.split == TEST and settings.item_ids is None
        splits = named.split_files if has_others else [named.split]
        lists = [in_split(named, split, settings.show_columns) for split in splits]
        with_items = [items for items in lists if items.of(self._configs)] or [named]
        return {items.split: Selection.of(settings, self._configs, items) for items in with_items}

    def download_and_prepare(
        self, output_dir: str | None = None, *args: Any, **kwargs: Any
    ) -> None:
        """Render any images that the cache lacks, and write the dataset's Arrow files.

        By default, the files are stored under a hash of the rows, so that a change to the items,
        the scans or the settings never gives stale rows.

        Args:
            output_dir: The folder for the Arrow files. Default: a folder in the `datasets` cache.
            *args: Further arguments of `datasets.DatasetBuilder.download_and_prepare`.
            **kwargs: Further keywords of `datasets.DatasetBuilder.download_and_prepare`.

        Raises:
            InputError: Scans that the items need are missing, or a split has no complete item.
        """
        self._rows = {
            split: list(rows(selection, selection.prepare()))
            for split, selection in self._selections().items()
        }
        if not all(self._rows.values()):
            raise InputError("No item has all its images. `braintrace check --deep` says why.")
        self.hash = sha256(to_json([__version__, self._rows]))[:32]
        try:
            folder = output_dir or os.path.join(self.cache_dir, self.hash)
            super().download_and_prepare(folder, *args, **kwargs)
        finally:
            self._rows = None

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        if self._rows is not None:
            return [datasets.SplitGenerator(split, {"split": split}) for split in self._rows]
        generators = []
        for split, selection in self._selections().items():
            selection.evidence.present_in_source(selection.questions)
            by_item = groupby(selection.instances, lambda instance: instance.question.item_id)
            # `datasets` divides any list argument among a data loader's workers.
            source = {"selection": selection, "items": [tuple(steps) for _, steps in by_item]}
            generators.append(datasets.SplitGenerator(split, {"split": split, **source}))
        return generators

    def _generate_tables(
        self,
        split: str,
        selection: Selection | None = None,
        items: list[tuple[Instance, ...]] | None = None,
    ) -> Iterator[tuple[int, pa.Table]]:
        if selection is None:
            yield 0, _table((self._rows or {})[split])
            return
        for number, instances in enumerate(items or []):
            item = replace(selection, instances=list(instances))
            with without_progress():
                presented = item.prepare()
            if dataset_rows := list(rows(item, presented)):
                yield number, _table(dataset_rows)
