"""A human reader's answers, as the reading page saves them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import shorten
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from braintrace_eval.config.choices import ProtocolName
from braintrace_eval.core.errors import InputError, count, explain, some
from braintrace_eval.core.progress import log
from braintrace_eval.evidence import Condition
from braintrace_eval.items import ItemList, Question
from braintrace_eval.items.taxonomy import OPTION_LETTERS
from braintrace_eval.items.view_spec import ViewSpec
from braintrace_eval.runs.folder import Run
from braintrace_eval.runs.info import HUMAN
from braintrace_eval.runs.prediction_files import records_in
from braintrace_eval.runs.predictions import ANSWER_LIMIT, READING_FORMAT, Predictions
from braintrace_eval.scoring import Answer, Record
from braintrace_eval.scoring.exact_match import exact_match
from braintrace_eval.scoring.records import NOT_SHOWN
from braintrace_eval.storage.files import MIB, digest, well_formed
from braintrace_eval.storage.tables import write_table

FOR_REVIEW = "for-review.csv"

_LARGEST_FILE = 64 * MIB


class ReadingCondition(BaseModel):
    """A `Condition` without the list's checksum, which the right answers go into."""

    protocol: ProtocolName
    image_cap: int
    system_prompt_sha256: str
    show_columns: tuple[str, ...]


class ReadingHeader(BaseModel):
    format: Literal["braintrace-reading"]
    format_version: Literal[1] = 1
    reading: str  # a hash of the page's questions and images
    shown: ReadingCondition


class _Given(BaseModel):
    id: str
    fingerprint: str
    answer: str | None = Field(max_length=ANSWER_LIMIT)  # None: the images do not show it
    seconds: float = Field(ge=0, allow_inf_nan=False)
    decided: str


class _Saved(ReadingHeader):
    reader: str
    browser: str
    answers: list[_Given]


def fingerprint_of(question: Question) -> str:
    """A hash of what is asked and drawn. It stays when a right answer is corrected."""
    studies = [timepoint.study_uid for timepoint in question.timepoints]
    spec = question.view_spec or ViewSpec()
    slices = [(each.study, each.sequence, each.plane, each.through) for each in spec.slices]
    drawn = studies, question.sequences, question.planes, question.rule, slices, spec.corners
    return digest(question.text, question.options, drawn)[:12]


def _saved_in(path: Path) -> _Saved | None:
    if path.suffix.lower() not in (".json", ".txt") or not path.is_file():
        return None
    if path.stat().st_size > _LARGEST_FILE:  # it is some harness's log
        return None
    _, first = next(records_in(path), ("", {}))
    try:
        return _Saved.model_validate(first) if first.get("format") == READING_FORMAT else None
    except ValidationError as error:
        raise InputError(f"{path} is damaged, or from a later release: {explain(error)}.") from None


def _as_a_reply(letter: str, options: Sequence[str]) -> str:
    if letter not in tuple(OPTION_LETTERS[: len(options)]):
        raise ValueError(f"{letter[:40]!r} is none of its options' letters")
    option = options[OPTION_LETTERS.index(letter)]
    lettered = f"{letter}) {option}"
    # Exact match knows only the first five letters.
    return lettered if exact_match(lettered, options, option) else option


def _answer(given: _Given, question: Question) -> Answer:
    if given.answer is None:
        return Answer("", finish_reason=NOT_SHOWN, seconds=given.seconds)
    try:
        text = _as_a_reply(given.answer, question.options) if question.options else given.answer
    except ValueError as error:
        raise InputError(f"The reader's answer to {given.id}: {error}.") from None
    return Answer(well_formed(text), seconds=given.seconds)


def _of_one_reader(files: Mapping[Path, _Saved]) -> _Saved:
    """Saves from one browser are one reader's. A saved file carries their work to another."""
    (path, first), *others = files.items()
    for other_path, other in others:
        if other.shown != first.shown:
            raise InputError(f"{path} and {other_path} were read under different settings.")
        if other.browser != first.browser:
            raise InputError(
                f"{path} and {other_path} may be two readers', so give each its own --out. If one "
                "reader changed computers and opened their file there, the later file has it all."
            )
    return max(
        files.values(), key=lambda saved: max((a.decided for a in saved.answers), default="")
    )


def read_readers_files(paths: Sequence[Path], items: ItemList) -> Predictions | None:
    """None if they are other predictions. Only what the reader answered is in scope."""
    files = {path: saved for path in paths[:1] if (saved := _saved_in(path))}
    if not files:
        return None
    for path in paths[1:]:
        if not (saved := _saved_in(path)):
            raise InputError(f"{paths[0]} is a reader's file, and {path} is not. Score each alone.")
        files[path] = saved
    last = _of_one_reader(files)
    in_time = sorted((a for each in files.values() for a in each.answers), key=lambda a: a.decided)
    questions = {instance.question.id: instance.question for instance in items.instances}
    answers = {
        given.id: _answer(given, questions[given.id])
        for given in in_time
        if given.id in questions and given.fingerprint == fingerprint_of(questions[given.id])
    }
    if not answers:
        raise InputError(f"{paths[0]} answers no question of {items.path}. Check --items.")
    if gone := sorted({given.id for given in in_time} - answers.keys()):
        log.warning(
            "Leaving out %s to questions that the item list no longer has in that form: %s.",
            count(len(gone), "answer"),
            some(gone),
        )
    condition = Condition(items_sha256=items.sha256, ablation=None, **dict(last.shown))
    about = {"name": well_formed(last.reader).strip() or None, "model": HUMAN, "backend": HUMAN}
    return Predictions(answers, conditions={condition}, scope=set(answers), about=about)


def _remark(record: Record) -> str:
    if record.is_not_shown:
        said = "The images do not show it."
    else:
        said = f"Answered “{shorten(record.parsed_choice or record.prediction or '', 300)}”."
    return f"{record.reference.step_id}: {said}" if record.reference.step_id else said


def write_for_review(path: Path, readers: Mapping[str, Run]) -> None:
    """A review sheet of the instances that no reader had right.

    It rejects an item only where every reader who met it said that the images do not show it.
    """
    met: dict[str, dict[str, Record]] = {}
    for name, run in readers.items():
        for record in run.records:
            met.setdefault(record.id, {})[name] = record
    rows = []
    for own in met.values():
        if all(record.correct is False for record in own.values()):
            decision = "reject" if all(record.is_not_shown for record in own.values()) else ""
            rows += [[r.id, decision, _remark(r), f"reader {name}"] for name, r in own.items()]
    write_table(path, ["item_id", "decision", "comment", "reviewer"], rows)
