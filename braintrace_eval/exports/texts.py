"""Exports as text: VLMEvalKit's table, and chats in JSON Lines."""

import csv
import io
import json
from collections.abc import Iterator

from braintrace_eval.evidence.cached_images import as_data_uri, pixel_hash, read_png
from braintrace_eval.exports.folder import Example, ExportFolder
from braintrace_eval.progress import counting

_DATA_SET = "brainTRACE"  # VLMEvalKit finds NAME.tsv and images/NAME under $LMUData


def write_vlmevalkit(examples: list[Example], folder: ExportFolder) -> dict[str, list[str]]:
    """Writes VLMEvalKit's table, with all text in `question`: option columns would reword it.

    It opens each `image_path` as written, from whatever folder it runs in, so those are absolute.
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
    """Writes chat.jsonl, whose `messages` can be posted as they are to an OpenAI-style server."""

    def lines() -> Iterator[str]:
        for example in counting(examples, "Instances exported", len(examples)):
            shown = example.shown
            images = [
                {"type": "image_url", "image_url": {"url": as_data_uri(p)}} for p in shown.images
            ]
            content = [*images, {"type": "text", "text": shown.prompt}] if images else shown.prompt
            messages = [
                {"role": "system", "content": shown.system_prompt},
                {"role": "user", "content": content},
            ]
            hidden = (
                {"reference_answer": example.reference.answer_text} if folder.has_references else {}
            )
            yield json.dumps({"id": example.question.id, "messages": messages, **hidden}) + "\n"

    folder.write("chat.jsonl", lines())
    return {}
