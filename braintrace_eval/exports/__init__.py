"""Prompts and images for other tools. A new format is a function, named in `FORMATS`."""

from collections.abc import Callable, Mapping

from braintrace_eval.evidence import Presentation
from braintrace_eval.exports import authors, writers
from braintrace_eval.exports.folder import Example, ExportFolder

AUTHORS, FOR_TRAINING = "authors", "trl"

# Each returns, by instance, the files of its images, if it has written them as files.
Writer = Callable[[list[Example], ExportFolder], Mapping[str, list[str]]]

FORMATS: dict[str, Writer] = {
    "datasets": writers.write_dataset,
    "vlmevalkit": writers.write_vlmevalkit,
    "chat": writers.write_chat,
    FOR_TRAINING: writers.write_training_set,
    AUTHORS: authors.write,
}


def write_export(folder: ExportFolder, presented: Mapping[str, Presentation]) -> int:
    """Writes the export and counts its instances. One with no evidence is only in the manifest."""
    shown = [
        Example(i.question, i.reference, presented[i.question.id])
        for i in folder.selection.instances
        if i.question.id in presented
    ]
    examples = [each for each in shown if not each.shown.plan.no_evidence]
    folder.begin({each.question.id for each in shown})
    images = FORMATS[folder.format](examples, folder)
    folder.finish(
        {each.question.id: images.get(each.question.id, []) for each in shown},
        [each.question.id for each in shown if each.shown.plan.no_evidence],
    )
    return len(examples)
