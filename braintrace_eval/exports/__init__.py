"""This package exports prompts and images for other tools, and for training.

To add a format, write a `Writer` function and list it in `FORMATS`.
"""

from collections.abc import Callable, Mapping

from braintrace_eval.evidence import Presentation
from braintrace_eval.exports import authors, writers
from braintrace_eval.exports.folder import Example, ExportFolder

AUTHORS, FOR_TRAINING = "authors", "trl"
WITH_LEGEND = (AUTHORS, "vlmevalkit")  # these formats put all images before the text

# A writer that stores images as separate files returns their paths, by instance id.
Writer = Callable[[list[Example], ExportFolder], Mapping[str, list[str]]]

FORMATS: dict[str, Writer] = {
    "datasets": writers.write_dataset,
    "vlmevalkit": writers.write_vlmevalkit,
    "chat": writers.write_chat,
    FOR_TRAINING: writers.write_training_set,
    AUTHORS: authors.write,
}


def write_export(folder: ExportFolder, presented: Mapping[str, Presentation]) -> int:
    """Export the presented instances in the folder's format, and return how many were written.

    An instance with no evidence is listed only in the manifest, and is not counted.
    """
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
