"""Exports that plain `datasets` loads: one to answer, and one in the form that TRL trains on."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import yaml

from braintrace_eval.evidence.cached_images import read_png
from braintrace_eval.exports.folder import NOTICE, Example, ExportFolder
from braintrace_eval.items import CONFIGS
from braintrace_eval.items.taxonomy import OPTION_LETTERS
from braintrace_eval.progress import progress

Row = dict[str, Any]

_ROWS_A_GROUP, _ROWS_A_FILE = 16, 512  # a row can hold 2 MB of images
# How `datasets` is told, in a parquet file, that a column is of pictures.
_FEATURES = {"info": {"features": {"images": {"feature": {"_type": "Image"}, "_type": "List"}}}}


def _parts(examples: Sequence[Example], size: int) -> Iterator[Sequence[Example]]:
    return (examples[start : start + size] for start in range(0, len(examples), size))


def _schema(first: Row) -> Any:
    import pyarrow as pa

    picture = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    others = pa.Table.from_pylist([first]).schema
    schema = others.append(pa.field("images", pa.list_(picture)))
    return schema.with_metadata({"huggingface": json.dumps(_FEATURES)})


def _write(
    examples: list[Example], folder: ExportFolder, split: str, row_of: Callable[[Example], Row]
) -> dict[str, list[str]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def with_images(example: Example) -> Row:
        return row_of(example) | {"images": [{"bytes": read_png(p)} for p in example.shown.images]}

    files: dict[str, list[str]] = {}
    (folder.root / "data").mkdir(exist_ok=True)
    with progress({"Instances exported": len(examples)}) as counted:
        for config in CONFIGS:
            own = [example for example in examples if example.reference.config == config]
            for number, part in enumerate(_parts(own, _ROWS_A_FILE)):
                name, schema = (
                    f"data/{config}-{split}-{number:05}.parquet",
                    _schema(row_of(part[0])),
                )
                with pq.ParquetWriter(folder.root / name, schema) as file:
                    for group in _parts(part, _ROWS_A_GROUP):
                        file.write_table(
                            pa.Table.from_pylist(list(map(with_images, group)), schema)
                        )
                        counted.advance("Instances exported", len(group))
                folder.note(name)
                files.setdefault(config, []).append(name)
    every = {"default": [name for names in files.values() for name in names]}
    configs = [
        {"config_name": config, "data_files": [{"split": split, "path": list(names)}]}
        for config, names in (every | files).items()
    ]
    folder.write("README.md", f"---\n{yaml.safe_dump({'configs': configs})}---\n\n{NOTICE}\n")
    return {}


def _reference(example: Example) -> str:
    """The reference as JSON for the metric and the reward, less the quote from a report."""
    reference = example.reference
    bare: dict[str, Any] = {"evidence_quote": True, "rubric": {"evidence_quote"}}
    return reference.model_dump_json(exclude=bare)


def write_dataset(examples: list[Example], folder: ExportFolder) -> dict[str, list[str]]:
    def row_of(example: Example) -> Row:
        shown = example.shown
        row = {
            "id": example.question.id,
            "system_prompt": shown.system_prompt,
            "prompt": shown.prompt,
        }
        hidden = {
            "reference_answer": example.reference.answer_text,
            "reference": _reference(example),
        }
        return row | hidden if folder.has_references else row

    return _write(examples, folder, folder.selection.items.split, row_of)


def _ideal_reply(example: Example) -> str:
    """The right reply in the form that the system prompt asks for: the letter, then the option."""
    options, answer = example.reference.options, example.reference.answer_text
    return f"{OPTION_LETTERS[options.index(answer)]}) {answer}" if answer in options else answer


def write_training_set(examples: list[Example], folder: ExportFolder) -> dict[str, list[str]]:
    """Writes prompts and completions for TRL, which puts the images first, as a run does."""

    def row_of(example: Example) -> Row:
        return {
            "id": example.question.id,
            "prompt": [
                {"role": "system", "content": example.shown.system_prompt},
                {"role": "user", "content": example.shown.prompt},
            ],
            "completion": [{"role": "assistant", "content": _ideal_reply(example)}],
            "reference": _reference(example),
        }

    return _write(examples, folder, "train", row_of)
