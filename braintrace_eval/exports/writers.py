"""These functions write exports for `datasets`, TRL, VLMEvalKit and chat servers."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import yaml

from braintrace_eval.core.progress import counting, progress
from braintrace_eval.evidence.cached_images import pixel_hash, read_png
from braintrace_eval.evidence.prompts import SYSTEM_PROMPT, sequence_caption
from braintrace_eval.evidence.views import View
from braintrace_eval.exports.folder import Example, ExportFolder
from braintrace_eval.items import CONFIGS
from braintrace_eval.items.taxonomy import OPTION_LETTERS
from braintrace_eval.models import Message
from braintrace_eval.runner.modes.single import opening

Row = dict[str, Any]

_ROWS_PER_GROUP, _ROWS_PER_FILE = 16, 512  # a row can hold 2 MB of images
# This parquet metadata tells `datasets` that the column `images` holds images.
_FEATURES = {"info": {"features": {"images": {"feature": {"_type": "Image"}, "_type": "List"}}}}

_DATA_SET = "brainTRACE"  # VLMEvalKit finds NAME.tsv and images/NAME under $LMUData


def _chunks(examples: Sequence[Example], size: int) -> Iterator[Sequence[Example]]:
    return (examples[start : start + size] for start in range(0, len(examples), size))


def _schema(rows: Iterable[Row]) -> Any:
    import pyarrow as pa

    picture = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    others = pa.Table.from_pylist(list(rows)).schema
    schema = others.append(pa.field("images", pa.list_(picture)))
    return schema.with_metadata({"huggingface": json.dumps(_FEATURES)})


def _write_parquet(
    examples: list[Example], folder: ExportFolder, row_of: Callable[[Example], Row]
) -> dict[str, list[str]]:
    """Write the examples as parquet files by track, with a README that `datasets` reads.

    `row_of` gives an example's columns apart from its images. The result is an empty dict, because
    the images are inside the parquet files.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    def with_images(example: Example) -> Row:
        return row_of(example) | {"images": [{"bytes": read_png(p)} for p in example.shown.images]}

    files: dict[str, list[str]] = {}
    split = folder.selection.items.split
    (folder.root / "data").mkdir(exist_ok=True)
    with progress({"Instances exported": len(examples)}) as counted:
        for config in CONFIGS:
            track_examples = [example for example in examples if example.reference.config == config]
            for number, part in enumerate(_chunks(track_examples, _ROWS_PER_FILE)):
                name = f"data/{config}-{split}-{number:05}.parquet"
                schema = _schema(map(row_of, part))
                with pq.ParquetWriter(folder.root / name, schema) as file:
                    for group in _chunks(part, _ROWS_PER_GROUP):
                        rows = [with_images(example) for example in group]
                        file.write_table(pa.Table.from_pylist(rows, schema))
                        counted.advance("Instances exported", len(group))
                folder.record_checksum(name)
                files.setdefault(config, []).append(name)
    default_config = {"default": [name for names in files.values() for name in names]}
    configs = [
        {"config_name": config, "data_files": [{"split": split, "path": list(names)}]}
        for config, names in (default_config | files).items()
    ]
    folder.write(
        "README.md", f"---\n{yaml.safe_dump({'configs': configs})}---\n\n{folder.notice}\n"
    )
    return {}


def _reference(example: Example) -> str:
    """Serialise an instance's reference as JSON, without any quote from a radiology report.

    The metric and the reward function read this text.
    """
    reference = example.reference
    quotes: dict[str, Any] = {"evidence_quote": True, "rubric": {"evidence_quote"}}
    return reference.model_dump_json(exclude=quotes)


def _about(example: Example) -> Row:
    """Return the columns by which a user chooses among an export's rows."""
    return {
        name: getattr(example.reference, name)
        for name in ("id", "level", "template", "answer_type")
    }


def write_dataset(examples: list[Example], folder: ExportFolder) -> dict[str, list[str]]:
    """Export the examples' prompts and images as a data set that `datasets` loads by itself.

    References are included if the export asks for them. The result is an empty dict.
    """

    def row_of(example: Example) -> Row:
        shown = example.shown
        row = {
            **_about(example),
            "system_prompt": shown.system_prompt,
            "prompt": shown.prompt,
            **shown.label_columns,
        }
        if folder.has_references:
            row["reference_answer"] = example.reference.answer_text
            row["reference"] = _reference(example)
        return row

    return _write_parquet(examples, folder, row_of)


def _what_was_read(views: Sequence[View]) -> str:
    """Return a sentence that names the visits and the sequences of some images."""
    visits = list(dict.fromkeys(view.timepoint.label for view in views))
    sequences = " and ".join(dict.fromkeys(map(sequence_caption, views)))
    if len(visits) == 1:
        return f"I reviewed the images of {visits[0]} ({sequences})."
    return f"I compared the images of {', '.join(visits[:-1])} and {visits[-1]} ({sequences})."


def _ideal_reply(example: Example) -> str:
    """Return an example's correct reply for training, in the form that the prompts ask for.

    For multiple choice it is the letter and the option. An open-ended reference answer is often one
    sentence, and the system prompt asks for two or more, so the reply first says what was read.
    """
    options, answer = example.reference.options, example.reference.answer_text
    if answer in options:
        return f"{OPTION_LETTERS[options.index(answer)]}) {answer}"
    shown = example.shown
    wants_several = (
        shown.system_prompt == SYSTEM_PROMPT and "one sentence" not in example.question.text
    )
    if not wants_several:
        return answer
    return f"{_what_was_read(shown.plan.views)} {answer}" if shown.plan.views else answer


def _for_trl(message: Message) -> Row:
    """Convert a message to TRL's format, in which a part without text stands for the next image."""
    parts = [{"type": p.kind, "text": p.value if p.kind == "text" else None} for p in message.parts]
    return {"role": message.role, "content": parts}


def write_training_set(examples: list[Example], folder: ExportFolder) -> dict[str, list[str]]:
    """Export the examples' prompts, correct completions and images as a training set for TRL.

    The labels, images and text are in the order of a run. The result is an empty dict.
    """

    def row_of(example: Example) -> Row:
        return {
            **_about(example),
            "prompt": list(map(_for_trl, opening(example.shown))),
            "completion": [_for_trl(Message("assistant", _ideal_reply(example)))],
            "reference": _reference(example),
        }

    return _write_parquet(examples, folder, row_of)


def write_vlmevalkit(examples: list[Example], folder: ExportFolder) -> dict[str, list[str]]:
    """Export the examples as a VLMEvalKit table and image files, and return image paths by id.

    All text goes in the column `question`, because VLMEvalKit would reword a prompt that has option
    columns. Image paths are absolute, because VLMEvalKit opens each `image_path` as written, from
    any working folder.
    """
    text, files, root = io.StringIO(), {}, folder.root.resolve()
    table = csv.writer(text, delimiter="\t", lineterminator="\n")
    table.writerow(["index", "image_path", "question", *(["answer"] * folder.has_references)])
    for example in counting(examples, "Instances exported", len(examples)):
        shown = example.shown
        names = [f"{pixel_hash(path)}.png" for path in shown.images]
        files[example.question.id] = [f"images/{_DATA_SET}/{name}" for name in names]
        for name, path in zip(files[example.question.id], shown.images, strict=True):
            folder.write(name, read_png(path))
        paths = [str(root / name) for name in files[example.question.id]]
        row = [
            example.question.id,
            json.dumps(paths, ensure_ascii=False),
            f"{shown.system_prompt}\n\n{shown.prompt}",
        ]
        table.writerow(row + [example.reference.answer_text] * folder.has_references)
    folder.write(f"{_DATA_SET}.tsv", text.getvalue())
    return files


def write_chat(examples: list[Example], folder: ExportFolder) -> dict[str, list[str]]:
    """Export the examples to chat.jsonl, each as a line of `messages` for OpenAI's chat API.

    The images are embedded in the messages, so the returned dict of image files is empty.
    """
    from braintrace_eval.models.providers.openai_api import as_sent

    def lines() -> Iterator[str]:
        for example in counting(examples, "Instances exported", len(examples)):
            messages = list(map(as_sent, opening(example.shown)))
            row: Row = {"id": example.question.id, "messages": messages}
            if folder.has_references:
                row["reference_answer"] = example.reference.answer_text
            yield json.dumps(row) + "\n"

    folder.write("chat.jsonl", lines())
    return {}
