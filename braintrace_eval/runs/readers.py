"""This module loads a human reader's answers from the files that the reading page saves."""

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

_MAX_FILE_SIZE = 64 * MIB


class ReadingCondition(BaseModel):
    """These settings decide what a human reader is shown.

    This is a `Condition` without the item list's checksum, which depends on the correct answers.
    """

    protocol: ProtocolName
    image_cap: int
    system_prompt_sha256: str
    show_columns: tuple[str, ...]
    deep_stacks: bool = Field(default=False, exclude_if=lambda value: not value)


class ReadingHeader(BaseModel):
    """This header identifies a reader's file and the reading page that saved the file."""

    format: Literal["braintrace-reading"]
    format_version: Literal[1] = 1
    reading: str  # a hash of the page's questions and images
    shown: ReadingCondition


class _ReaderAnswer(BaseModel):
    id: str
    fingerprint: str
    answer: str | None = Field(max_length=ANSWER_LIMIT)  # None for "images do not show it"
    seconds: float = Field(ge=0, allow_inf_nan=False)
    decided: str


class _ReaderFile(ReadingHeader):
    reader: str
    browser: str
    answers: list[_ReaderAnswer]


def fingerprint_of(question: Question) -> str:
    """Return a hash of a question's text, its options and the choice of its images.

    Correcting the reference answer does not change the hash.
    """
    studies = [timepoint.study_uid for timepoint in question.timepoints]
    spec = question.view_spec or ViewSpec()
    slices = [(each.study, each.sequence, each.plane, each.through) for each in spec.slices]
    drawn = studies, question.sequences, question.planes, question.rule, slices, spec.corners
    return digest(question.text, question.options, drawn)[:12]


def _parse_reader_file(path: Path) -> _ReaderFile | None:
    """Parse the answers that a human reader saved, or return None for any other kind of file."""
    if path.suffix.lower() not in (".json", ".txt") or not path.is_file():
        return None
    if path.stat().st_size > _MAX_FILE_SIZE:  # too large for a reader's file
        return None
    _, first = next(records_in(path), ("", {}))
    try:
        return _ReaderFile.model_validate(first) if first.get("format") == READING_FORMAT else None
    except ValidationError as error:
        raise InputError(f"{path} is damaged, or from a later release: {explain(error)}.") from None


def _letter_as_reply(letter: str, options: Sequence[str]) -> str:
    """Convert the letter that a reader chose to a reply that is scored as that option.

    Raise `ValueError` if none of the given options has that letter.
    """
    if letter not in tuple(OPTION_LETTERS[: len(options)]):
        raise ValueError(f"{letter[:40]!r} is none of its options' letters")
    option = options[OPTION_LETTERS.index(letter)]
    lettered = f"{letter}) {option}"
    # Exact match knows only the first five letters.
    return lettered if exact_match(lettered, options, option) else option


def _answer(given: _ReaderAnswer, question: Question) -> Answer:
    if given.answer is None:
        return Answer("", finish_reason=NOT_SHOWN, seconds=given.seconds)
    try:
        text = (
            _letter_as_reply(given.answer, question.options) if question.options else given.answer
        )
    except ValueError as error:
        raise InputError(f"The reader's answer to {given.id}: {error}.") from None
    return Answer(well_formed(text), seconds=given.seconds)


def _latest_of_one_reader(files: Mapping[Path, _ReaderFile]) -> _ReaderFile:
    """Return the reader's file that has the latest answer, among these saved files.

    Raise `InputError` unless they all come from one browser and have the same settings. A reader
    who changes browsers opens the saved file there, so the later file holds all the answers.
    """
    (path, first), *others = files.items()
    for other_path, other in others:
        if other.shown != first.shown:
            raise InputError(f"{path} and {other_path} were read under different settings.")
        if other.browser != first.browser:
            raise InputError(
                f"{path} and {other_path} may be two readers', so give each its own --out. If one "
                "reader changed computers and opened their file there, score only the later file."
            )
    return max(
        files.values(), key=lambda saved: max((a.decided for a in saved.answers), default="")
    )


def read_readers_files(paths: Sequence[Path], items: ItemList) -> Predictions | None:
    """Read a human reader's answers from these files, or return None if the first is another kind.

    The scope of the result is only the instances that the reader answered. Answers to questions
    that have since changed in the item list are excluded, with a warning.
    """
    files = {path: saved for path in paths[:1] if (saved := _parse_reader_file(path))}
    if not files:
        return None
    for path in paths[1:]:
        if not (saved := _parse_reader_file(path)):
            raise InputError(f"{paths[0]} is a reader's file, and {path} is not. Score each alone.")
        files[path] = saved
    last = _latest_of_one_reader(files)
    chronological = sorted(
        (a for each in files.values() for a in each.answers), key=lambda a: a.decided
    )
    questions = {instance.question.id: instance.question for instance in items.instances}
    answers = {
        given.id: _answer(given, questions[given.id])
        for given in chronological
        if given.id in questions and given.fingerprint == fingerprint_of(questions[given.id])
    }
    if not answers:
        raise InputError(f"{paths[0]} answers no question of {items.path}. Check --items.")
    if outdated := sorted({given.id for given in chronological} - answers.keys()):
        log.warning(
            "Excluding %s to questions that the item list no longer has in that form: %s.",
            count(len(outdated), "answer"),
            some(outdated),
        )
    condition = Condition(items_sha256=items.sha256, ablation=None, **dict(last.shown))
    about = {"name": well_formed(last.reader).strip() or None, "model": HUMAN, "backend": HUMAN}
    return Predictions(answers, conditions={condition}, scope=set(answers), about=about)


def _remark(record: Record) -> str:
    """Describe a reader's answer for the comment column of a review sheet."""
    if record.is_not_shown:
        said = "The images do not show it."
    else:
        said = f"Answered “{shorten(record.parsed_choice or record.prediction or '', 300)}”."
    return f"{record.reference.step_id}: {said}" if record.reference.step_id else said


def write_for_review(path: Path, readers: Mapping[str, Run]) -> None:
    """Write a review sheet of the instances that all these human readers answered incorrectly.

    The sheet rejects an item only if every reader who was asked said that the images do not show
    the answer.
    """
    by_instance: dict[str, dict[str, Record]] = {}
    for name, run in readers.items():
        for record in run.records:
            by_instance.setdefault(record.id, {})[name] = record
    rows = []
    for by_reader in by_instance.values():
        if all(record.correct is False for record in by_reader.values()):
            decision = "reject" if all(record.is_not_shown for record in by_reader.values()) else ""
            rows += [
                [r.id, decision, _remark(r), f"reader {name}"] for name, r in by_reader.items()
            ]
    write_table(path, ["item_id", "decision", "comment", "reviewer"], rows)
