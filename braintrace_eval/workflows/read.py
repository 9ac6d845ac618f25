"""`braintrace read`: a folder in which a person answers what a model is asked."""

from collections.abc import Sequence
from pathlib import Path

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.items import Config, Question
from braintrace_eval.report.reading_page import write_reading
from braintrace_eval.runs.readers import Shown
from braintrace_eval.settings import Settings


def make_reading(settings: Settings, configs: Sequence[Config], out: Path) -> list[Question]:
    """Returns what is asked. Like a model, a reader is not asked where there is no image."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(
            f"{out} is not empty, and a reader may be at work in it. Choose a new --out."
        )
    selection = Selection.of(settings, configs)
    presented = {id_: shown for id_, shown in selection.prepare().items() if shown.images}
    questions = [question for question in selection.questions if question.id in presented]
    if not questions:
        raise InputError("None of these instances has an image. `braintrace check` says more.")
    shown = Shown(**selection.condition.model_dump(include=set(Shown.model_fields)))
    write_reading(out, questions, presented, selection.evidence, shown)
    return questions
