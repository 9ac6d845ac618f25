"""This format puts images and volumes at the paths that the item list gives for them.

It is for tools that expect the folder layout of the paper's authors.
"""

from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import counting
from braintrace_eval.evidence.cached_images import read_png
from braintrace_eval.evidence.damage import DamagedStudiesError
from braintrace_eval.evidence.presentation import Plan, Presentation
from braintrace_eval.evidence.protocols import PROTOCOLS, key_slices
from braintrace_eval.evidence.selection import Selection
from braintrace_eval.evidence.views import KEY_SLICES, Finder
from braintrace_eval.exports.folder import Example, ExportFolder
from braintrace_eval.items import Question


def _safe_path(root: Path, relative: str, item_id: str) -> Path:
    """Join a relative path to `root`, and raise an `InputError` if it leads outside `root`.

    The path is checked by the rules of Windows, which are stricter.
    """
    parts = PureWindowsPath(relative)
    path = root.joinpath(*parts.parts)
    if (
        parts.anchor
        or ".." in parts.parts
        or "\0" in relative
        or root.resolve() not in path.resolve().parents
    ):
        raise InputError(
            f"{item_id} has the path {relative!r}, which leads outside {root}. "
            "Correct the item list."
        )
    return path


def check_paths(selection: Selection, root: Path) -> None:
    """Raise `InputError` if a selected item has no image path, or has a path outside `root`."""
    for question in selection.questions:
        if not question.image_folder:
            raise InputError(
                f"{question.item_id} has no image_relpaths, which --format authors needs."
            )
        for relative in filter(None, (question.image_folder, question.volume_relpath)):
            _safe_path(root, relative, question.item_id)


def _case_steps_with_all_slices(
    selection: Selection, presented: Mapping[str, Presentation]
) -> dict[str, Presentation]:
    """Return the input of each presented case step by id, rendered with all its key slices.

    The image cap is ignored, because the authors' adapter applies it. Steps that choose their
    images in another way are omitted. The result is empty unless the protocol is `paper` with no
    ablation.
    """
    evidence, settings = selection.evidence, selection.evidence.settings
    if settings.protocol != "paper" or settings.ablation:
        return {}
    steps = [
        q
        for q in selection.questions
        if q.rule == KEY_SLICES and not q.view_spec and q.id in presented
    ]
    find = Finder(evidence.catalogue.studies, PROTOCOLS["paper"].choose_series)
    plans = {q.id: Plan(key_slices(q.timepoints, q.sequences, find)) for q in steps}
    jobs, unreadable = evidence.jobs(plans.values())
    if unreadable:
        raise evidence.catalogue.absence(
            unreadable, "studies whose other slices a case's export needs"
        )
    if damage := evidence.render(jobs):
        raise DamagedStudiesError(damage)
    return {q.id: evidence.present(q, plans[q.id]) for q in steps}


def write(examples: list[Example], folder: ExportFolder) -> dict[str, list[str]]:
    """Write the examples' images and volumes in the authors' layout, and return image paths by id.

    Two items may not put different content at one path; that raises `InputError`.
    """
    root, presented = folder.root, {each.question.id: each.shown for each in examples}
    whole = _case_steps_with_all_slices(folder.selection, presented)
    sources: dict[Path, str] = {}
    instances = {}

    def image_paths(question: Question, shown: Presentation) -> list[Path]:
        names = (f"{question.image_folder}/{name}" for name in shown.image_names)
        return [_safe_path(root, name, question.item_id) for name in names]

    for question, _, shown in examples:
        written = whole.get(question.id, shown)
        files = list(zip(image_paths(question, written), written.images, strict=True))
        if shown.volume and question.volume_relpath and not question.step_id:
            files.append(
                (_safe_path(root, question.volume_relpath, question.item_id), shown.volume)
            )
        for path, source in files:
            if sources.setdefault(path, source) != source:
                raise InputError(
                    f"Two items put different content at {path}. Correct the item list."
                )
        instances[question.id] = [
            p.relative_to(root).as_posix() for p in image_paths(question, shown)
        ]

    for path, source in counting(sources.items(), "Files exported", len(sources)):
        content = read_png(source) if source.endswith(".png") else Path(source).read_bytes()
        folder.write(path.relative_to(root).as_posix(), content)
    return instances
