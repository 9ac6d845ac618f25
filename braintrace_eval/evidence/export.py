"""Images and volumes at the item list's own paths, for tools built on the authors' layout."""

import json
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import paper
from braintrace_eval.evidence.cached_images import read_png
from braintrace_eval.evidence.damage import DamagedStudiesError
from braintrace_eval.evidence.presentation import Plan, Presentation
from braintrace_eval.evidence.selection import Selection
from braintrace_eval.evidence.views import KEY_SLICES
from braintrace_eval.feedback import progress
from braintrace_eval.files import sha256, write_atomically, write_json
from braintrace_eval.items import Question

MANIFEST = "manifest.json"


def _within(root: Path, relative: str, item_id: str) -> Path:
    """Windows' rules are the stricter ones: they know drives and both slashes."""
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
    if (root / MANIFEST).exists():
        try:
            earlier = json.loads((root / MANIFEST).read_bytes())["condition"]
        except (ValueError, LookupError, TypeError):
            earlier = None
        if earlier != selection.condition.model_dump(mode="json"):
            raise InputError(f"{root} holds an export under other settings. Choose a new folder.")
    for question in selection.questions:
        if not question.image_folder:
            raise InputError(f"{question.item_id} has no image_relpaths, which --export needs.")
        for relative in filter(None, (question.image_folder, question.volume_relpath)):
            _within(root, relative, question.item_id)


def _whole_cases(
    selection: Selection, presented: Mapping[str, Presentation]
) -> dict[str, Presentation]:
    """The authors' adapter fits a step to the cap by the files that exist, so it needs them all."""
    evidence, settings = selection.evidence, selection.evidence.settings
    if settings.protocol != "paper" or settings.ablation:
        return {}
    steps = [
        q
        for q in selection.questions
        if q.rule == KEY_SLICES and not q.framing and q.id in presented
    ]
    plans = {
        q.id: Plan(paper.key_slices(q.timepoints, q.sequences, evidence.finder()), (), [], False)
        for q in steps
    }
    jobs, unreadable = evidence.jobs(plans.values())
    if unreadable:
        raise evidence.catalogue.absence(
            unreadable, "studies whose other slices a case's export needs"
        )
    if damage := evidence.render(jobs):
        raise DamagedStudiesError(damage)
    return {q.id: evidence.present(q, plans[q.id]) for q in steps}


def export(selection: Selection, presented: Mapping[str, Presentation], root: Path) -> int:
    """Returns the number of files. The manifest is written last, so it vouches for all of them."""
    whole = _whole_cases(selection, presented)
    sources: dict[Path, str] = {}
    instances = {}

    def image_paths(question: Question, shown: Presentation) -> list[Path]:
        names = (f"{question.image_folder}/{name}" for name in shown.image_names)
        return [_within(root, name, question.item_id) for name in names]

    for question in (q for q in selection.questions if q.id in presented):
        shown = presented[question.id]
        written = whole.get(question.id, shown)
        files = list(zip(image_paths(question, written), written.images, strict=True))
        if shown.volume and question.volume_relpath and not question.step_id:
            files.append((_within(root, question.volume_relpath, question.item_id), shown.volume))
        for path, source in files:
            if sources.setdefault(path, source) != source:
                raise InputError(
                    f"Two items put different content at {path}. Correct the item list."
                )
        instances[question.id] = [
            p.relative_to(root).as_posix() for p in image_paths(question, shown)
        ]

    (root / MANIFEST).unlink(missing_ok=True)
    checksums = {}
    with progress({"Files exported": len(sources)}) as counted:
        for path, source in sources.items():
            content = read_png(source) if source.endswith(".png") else Path(source).read_bytes()
            write_atomically(path, content, sync=False)
            checksums[path.relative_to(root).as_posix()] = sha256(content)
            counted.advance("Files exported")
    condition = selection.condition.model_dump(mode="json")
    write_json(
        root / MANIFEST,
        {"format_version": 1, "condition": condition, "sha256": checksums, "instances": instances},
    )
    return len(sources)
