"""This module handles grades of open-ended answers, from a judge's run or a clinician's sheet."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from braintrace_eval.analysis.agreement import Grade
from braintrace_eval.core.errors import InputError
from braintrace_eval.items import shuffled
from braintrace_eval.runs.comparable import judging_of
from braintrace_eval.runs.repeats import load_run
from braintrace_eval.scoring import Record
from braintrace_eval.scoring.judge.prompt import material
from braintrace_eval.storage.files import MIB, digest
from braintrace_eval.storage.tables import read_tables, write_table

COLUMNS = (
    "code",
    "group",
    "step",
    "question",
    "reference_answer",
    "answer",
    "pass",
    "quality",
    "comment",
)

_PASS = dict.fromkeys(("yes", "y", "pass", "passed", "true", "1", "1.0"), True) | dict.fromkeys(
    ("no", "n", "fail", "failed", "false", "0", "0.0"), False
)
_QUALITY = {"": None} | {f"{n}{end}": n for n in range(1, 6) for end in ("", ".0", ",0")}


def _code(prefix: str, *parts: object) -> str:
    """Return a short code for a blinded grading sheet: the prefix, then a hash of the other values.

    The caller ensures that the prefix is a letter, so that a spreadsheet does not read the code as
    a number.
    """
    return prefix + digest(*parts)[:11].upper()


def _by_code(records: Iterable[Record]) -> dict[str, Record]:
    """Return the records that have an open-ended answer, keyed by their blinded codes.

    A code depends only on the instance and its answer, so it reveals neither model nor judge.
    """
    return {
        _code("A", record.id, graded): record
        for record in records
        if not record.reference.closed
        and (graded := material(record.reference, record.prediction or ""))["answer"]
    }


def judge_grades(records: Iterable[Record]) -> dict[str, Grade]:
    """Return the judge's grades of the open-ended answers in these records, by blinded code.

    An answer without a verdict is omitted.
    """
    return {
        code: Grade(
            r.audit.passed,
            r.audit.quality,
            _code("G", r.reference.patient_id),
            r.reference.step_id or "",
        )
        for code, r in _by_code(records).items()
        if r.audit
    }


def write_sheet(path: Path, records: Iterable[Record], size: int, seed: int) -> int:
    """Write a blinded grading sheet of up to `size` random open-ended answers from these records.

    Return the number of rows. Raise `InputError` if the file exists or there is no such answer.
    """
    if path.exists():
        raise InputError(f"{path} exists, and may hold grades. Choose another --out.")
    answers = _by_code(records)
    if not answers:
        raise InputError("These runs have no open-ended answer to grade.")
    rows = []
    for code in shuffled(answers, seed)[:size]:
        reference = answers[code].reference
        graded = material(reference, answers[code].prediction or "")
        texts = [graded[name] for name in ("question", "reference_answer", "answer")]
        rows.append(
            [code, _code("G", reference.patient_id), reference.step_id or "", *texts, "", "", ""]
        )
    write_table(path, COLUMNS, rows)
    return len(rows)


def read_sheet(path: Path) -> dict[str, Grade]:
    """Read a clinician's grades from a grading sheet, keyed by each answer's blinded code.

    A row with neither a pass nor a quality is not graded yet, and is skipped.
    """
    grades: dict[str, Grade] = {}
    for place, written in read_tables(path, 64 * MIB, ["code"]):
        row = {name: cell.strip() for name, cell in written.items()}
        if missing := {"group", "step", "pass"} - row.keys():
            raise InputError(f"{path} lacks the column {min(missing)}. Keep the sheet's columns.")
        passed, quality = row["pass"].lower(), row.get("quality", "")
        if not passed and not quality:
            continue
        if passed not in _PASS or quality not in _QUALITY:
            raise InputError(
                f"{place}: pass must be yes or no, and quality 1 to 5 or empty "
                f"(not {passed[:20]!r} and {quality[:20]!r})."
            )
        grade = Grade(_PASS[passed], _QUALITY[quality], row["group"].upper(), row["step"].lower())
        if grades.setdefault(row["code"].upper(), grade) != grade:
            raise InputError(f"{place}: this answer already has another grade.")
    return grades


def grades_in(paths: Sequence[Path], *, steps_only: bool) -> dict[str, Grade]:
    """Collect one grader's grades from run folders or grading sheets, keyed by blinded code.

    If an answer is graded in several of these, its first grade is used. `steps_only` keeps only the
    grades of case steps. Raise `InputError` if the runs have different judges, or if runs are mixed
    with sheets.
    """
    runs = {path: load_run(path) for path in paths if path.is_dir()}
    graders = {judging_of(runs[path].info) if path in runs else "a person" for path in paths}
    if len(graders) > 1:
        raise InputError("These were not all graded by one judge. Test each grader on its own.")
    grades: dict[str, Grade] = {}
    for path in reversed(paths):
        grades |= judge_grades(runs[path].records) if path in runs else read_sheet(path)
    return {code: grade for code, grade in grades.items() if grade.step or not steps_only}
