"""This module reads and writes a run folder, which holds a run's settings, replies and scores."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from braintrace_eval.analysis.results import Summary
from braintrace_eval.analysis.summary import Dimension, figures_of_mode, summarise
from braintrace_eval.core.errors import IncompleteError, InputError, explain
from braintrace_eval.items import ItemList, Reference, open_ms
from braintrace_eval.models import Usage
from braintrace_eval.models.batch.jobs import JobLog
from braintrace_eval.models.model import NOT_ASKED
from braintrace_eval.runs import migrate
from braintrace_eval.runs.info import RunInfo
from braintrace_eval.runs.ledger import FolderLedger
from braintrace_eval.runs.replies import (
    Log,
    SavedReply,
    SavedTurn,
)
from braintrace_eval.scoring import Answer, Audit, Record, require_complete
from braintrace_eval.scoring.scorer import pending
from braintrace_eval.storage.files import (
    Stored,
    each_line,
    write_atomically,
    write_json,
    write_lines,
)

REPORT, SHAREABLE_REPORT = "report.html", "report-shareable.html"
SUMMARY, _SUBGROUPS = "summary.json", "subgroups.json"
_REPEAT = re.compile(r"repeat-[1-9]\d*")
_UNASKED = Answer(None, "error", note=f"{NOT_ASKED} yet")
ABLATIONS, TWINS, JUDGES = "ablations", "twins", "judges"  # folders of further runs
REPLACED = "replaced"


Membership = dict[str, dict[str, str]]  # dimension -> instance id -> subgroup


class _Subgroups(BaseModel):
    """This is the content of `subgroups.json`, which says which instances are in each subgroup.

    A report uses it to find the instances behind a subgroup's score.
    """

    format_version: Literal[1] = 1
    groups: Membership


@dataclass(frozen=True)
class Run:
    """This is a scored run, with its settings, its records and its summary."""

    path: Path
    info: RunInfo
    records: list[Record]
    summary: Summary
    subgroups: Membership = field(default_factory=dict)
    outstanding: IncompleteError | None = None  # set if the command left batch jobs unfinished
    repeats: Sequence[
        "Run"
    ] = ()  # the pooled repeats, if any; `records` then has all their records

    @property
    def first(self) -> "Run":
        """The first repeat, or the run itself if it has no repeats.

        The twins and ablations are kept in the folder of this run.
        """
        return self.repeats[0] if self.repeats else self

    def require_finished(self, remedy: str = "Run the same command again") -> None:
        """Raise `IncompleteError` if this run has an unfinished batch job or a pending instance.

        `remedy` tells the user what to do about pending instances.
        """
        if self.outstanding:
            raise self.outstanding
        waiting = pending(self.records, self.info.judge)
        were_asked = not any((record.note or "").startswith(NOT_ASKED) for record in waiting)
        choices = (
            f"{remedy}; or add --settle-pending to count them as incorrect."
            if were_asked
            else f"{remedy}."
        )
        require_complete(self.records, self.info.judge, choices)


@dataclass(frozen=True)
class Contents:
    """This is a snapshot of a run folder's scope, records and replies."""

    scope: list[str]
    records: list[Record]
    replies: list[SavedReply]

    @property
    def answers(self) -> dict[str, Answer]:
        """The current answer to each instance, by instance id.

        A saved reply overrides a record, because a run may have stopped before scoring the reply.
        """
        return (
            dict.fromkeys(self.scope, _UNASKED)
            | {record.id: migrate.answer(record.answer) for record in self.records}
            | {reply.id: reply.answer for reply in self.replies}
        )

    @property
    def answered(self) -> set[str]:
        """The ids of the instances that the model answered or that a content filter refused."""
        answers = self.answers.items()
        return {id_ for id_, answer in answers if answer.status in ("scored", "rejected")}


def labelled_summary(
    info: RunInfo,
    records: Sequence[Record],
    subgroups: Mapping[str, Dimension],
    whole_list: Sequence[Reference],
) -> Summary:
    """Summarise a run's records, and label the summary with the run's settings and warnings.

    `whole_list` has the references of the whole item list.
    """
    labels = info.model_dump(include={"origin", "protocol", "ablation"})
    if_any = ("split", "levels", "templates", "warnings", "answered_by", "provider", "left_out")
    labels |= {name: value for name in if_any if (value := getattr(info, name))}
    labels |= figures_of_mode(info.mode, info.views, records, info.judge)
    return summarise(records, info.judge, subgroups, whole_list).model_copy(update=labels)


class RunFolder:
    """This class reads and writes the files of one run folder."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.replies = Log(
            self.path / "replies.jsonl", SavedReply, sync=True, migrate=migrate.reply
        )
        self.turns = Log(self.path / "turns.jsonl", SavedTurn, sync=True)
        self.verdicts = Log(self.path / "verdicts.jsonl", Audit, sync=True)
        self.ledger = FolderLedger(self.path)
        self.jobs = JobLog(self.path / "jobs")

    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def is_scored(self) -> bool:
        return (self.path / SUMMARY).exists()

    def repeat(self, number: int) -> "RunFolder":
        return RunFolder(self.path / f"repeat-{number}")

    def repeats(self) -> list["RunFolder"]:
        """Return the run folders of the repeats in this folder, or an empty list if it has none."""
        return list(takewhile(lambda each: each.path.is_dir(), map(self.repeat, count(1))))

    def _json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise InputError(f"{self.path / name} is not valid JSON: {error}.") from None

    def stored(self, name: str, shape: type[Stored]) -> Stored:
        """Read a JSON file in this folder, and validate it as the given pydantic model."""
        return self._validated(name, shape.model_validate)

    def _validated(self, name: str, validate: Callable[[Any], Stored]) -> Stored:
        try:
            return validate(self._json(name))
        except ValidationError as error:
            raise InputError(
                f"{self.path / name} is damaged, or from a later release: {explain(error)}."
            ) from None

    def info(self) -> RunInfo:
        """Return this run folder's settings from run.json, or raise `InputError` if it has none.

        An earlier release's format is converted.
        """
        if not self.exists() and (repeats := self.repeats()):
            raise InputError(f"{self.path} holds repeats. Name one, such as {repeats[0].path}.")
        if not self.exists():
            raise InputError(
                f"{self.path} is not a run folder: it has no run.json. "
                "`braintrace run` and `braintrace score` make one."
            )
        readers = migrate.Readers(
            self.replies.read, self.records, self.verdicts.read, self.jobs.read
        )
        info = self._validated("run.json", partial(migrate.run_info, read=readers))
        if info.origin == open_ms.NAME and (copy := self.path / open_ms.COPY).exists():
            info.settings["items"] = str(copy.absolute())
        return info

    def keep_list(self, items: ItemList) -> None:
        """Copy the item list into this folder if it is open-ms, which a later release replaces."""
        if items.origin == open_ms.NAME:
            write_atomically(self.path / open_ms.COPY, items.path.read_bytes())

    def has_begun(self) -> bool:
        """Return whether this folder has a run with scores, replies, turns or unfinished jobs.

        Until it does, its recorded settings can be changed freely.
        """
        logs = (self.replies.path, self.turns.path)
        has_work = self.is_scored() or any(map(Path.exists, logs)) or self.jobs.unfinished()
        return self.exists() and bool(has_work)

    def records(self, lighten: Callable[[Record], Record] = lambda record: record) -> list[Record]:
        if not (path := self.path / "records.jsonl").exists():
            return []
        with path.open("rb") as lines:
            return list(map(lighten, each_line(lines, Record, path)))

    def audits(self, records: Sequence[Record]) -> list[Audit]:
        """Return every verdict in the folder's log and in these records, from any judge."""
        return [*self.verdicts.read(), *(record.audit for record in records if record.audit)]

    def summary(self) -> Summary:
        return self.stored(SUMMARY, Summary)

    def scope(self) -> list[str]:
        """Return the ids of the instances that this run covers, whether asked yet or not.

        The list is empty if the folder has recorded no scope.
        """
        return self._json("scope.json") if (self.path / "scope.json").exists() else []

    def contents(self) -> Contents:
        return Contents(self.scope(), self.records(), self.replies.read())

    def load(self, lighten: Callable[[Record], Record] = lambda record: record) -> Run:
        info = self.info()
        if not self.is_scored():
            raise InputError(
                f"{self.path} is not scored yet. Resume it, or run `braintrace score {self.path}`."
            )
        has_subgroups = (self.path / _SUBGROUPS).exists()
        groups = self.stored(_SUBGROUPS, _Subgroups).groups if has_subgroups else {}
        records = self.records(lighten)
        summary = migrate.summary(self.summary(), records, groups)
        return Run(self.path, info, records, summary, groups)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create this run folder and hold its lock, or raise if another run holds the lock."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock", timeout=0)
            lock.acquire()
        except Timeout:
            raise InputError(f"Another run is writing {self.path}. Choose another --out.") from None
        except OSError as error:
            raise InputError(f"Cannot make the run folder {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def write_info(self, info: RunInfo) -> None:
        """Write these settings to run.json, and delete the outdated summary and reports.

        If this folder is a repeat, the pooled summary is deleted too.
        """
        for name in (SUMMARY, _SUBGROUPS, REPORT, SHAREABLE_REPORT):
            (self.path / name).unlink(missing_ok=True)
        whole = RunFolder(self.path.resolve().parent)
        if _REPEAT.fullmatch(self.path.resolve().name) and not whole.exists():
            (whole.path / SUMMARY).unlink(missing_ok=True)
        write_json(self.path / "run.json", info.model_dump(mode="json"))

    def begin(self, info: RunInfo, ids: Sequence[str]) -> None:
        """Write a run's settings and scope, and delete its outdated scores."""
        self.write_info(info)
        write_json(self.path / "scope.json", list(ids))

    def set_replies_aside(self) -> Path:
        """Move this run's replies and scores to a new subfolder, and return that subfolder.

        Its ablations, twins and further judges move too. The cost records and the verdicts stay.
        The replies move last, so that an interruption cannot mix old results with new replies.
        """
        numbered = (self.path / REPLACED / str(number) for number in count(1))
        aside = next(path for path in numbered if not path.exists())
        aside.mkdir(parents=True)
        shutil.copy(self.path / "run.json", aside)
        scores = (SUMMARY, _SUBGROUPS, "records.jsonl", "scope.json")
        logs = (self.turns.path.name, self.replies.path.name)
        for name in (ABLATIONS, TWINS, JUDGES, *scores, *logs):
            if (self.path / name).exists():
                (self.path / name).rename(aside / name)
        return aside

    def all_usage(self) -> list[Usage]:
        """Return the usage charged for the folder's live requests and finished batch jobs."""
        in_jobs = (usage for job in self.jobs.read() for usage in job.usage)
        return [*self.ledger.charges(), *in_jobs]

    def finish(
        self,
        info: RunInfo,
        records: list[Record],
        subgroups: Mapping[str, Dimension],
        whole_list: Sequence[Reference] = (),
    ) -> Run:
        """Write a run's settings, records, subgroups and summary, and return the scored run."""
        summary = labelled_summary(info, records, subgroups, whole_list)
        self.write_info(info)
        write_lines(self.path / "records.jsonl", records)
        groups = {
            name: {r.id: group for r in records for group in groups_of(r.reference) if group}
            for name, groups_of in subgroups.items()
        }
        if groups:
            write_json(self.path / _SUBGROUPS, _Subgroups(groups=groups).model_dump())
        write_json(self.path / SUMMARY, summary.as_json())
        return Run(self.path, info, records, summary, groups)
