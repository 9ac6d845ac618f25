"""This module stores the verdicts of the leaderboard's judge.

There is a folder for each judge, with a file for each submission.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from braintrace_eval.items import Rubric
from braintrace_eval.leaderboard.format import file_name
from braintrace_eval.report.formats import without_path
from braintrace_eval.runs.replies import Log
from braintrace_eval.scoring import Audit
from braintrace_eval.scoring.judge.findings import Findings, decide
from braintrace_eval.storage.files import digest, parse_lines, sha256

_SUBJECT = re.compile(rb'"subject": ?"(\w{64})"')


class StoredVerdict(BaseModel):
    """This is one line of the verdict store.

    It holds the judge's findings instead of a pass or fail, so that a later scorer can decide
    again.
    """

    format_version: Literal[1] = 1
    subject: str  # hash of the question, rubric and answer as the judge saw them
    judge: str
    judge_version: str | None
    prompt_sha256: str
    findings: Findings


class VerdictStore:
    """This store holds the verdicts of one judge with one prompt, in JSON Lines files."""

    def __init__(self, root: Path, judge: str, prompt_sha256: str) -> None:
        self._judge, self._prompt_sha256 = judge, prompt_sha256
        self.folder = root / f"{file_name(without_path(judge))}-{digest(judge, prompt_sha256)[:8]}"
        self._logs: dict[str, Log[StoredVerdict]] = {}

    def _log(self, name: str) -> Log[StoredVerdict]:
        path = self.folder / f"{name}.jsonl"
        return self._logs.setdefault(name, Log(path, StoredVerdict, sync=True))

    @property
    def is_empty(self) -> bool:
        return not any(self.folder.glob("*.jsonl"))

    def checksum(self, name: str) -> str:
        path = self._log(name).path
        return sha256(path.read_bytes() if path.exists() else b"")

    def add(self, name: str, *audits: Audit) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        verdicts = (
            StoredVerdict(
                subject=audit.subject,
                judge=without_path(self._judge),
                judge_version=audit.judge_version and without_path(audit.judge_version),
                prompt_sha256=self._prompt_sha256,
                findings=audit.findings,
            )
            for audit in audits
        )
        self._log(name).append(*verdicts)

    def _from_others(self, subjects: set[str]) -> list[StoredVerdict]:
        """Search all the store's files, and return the first verdict on each of these subjects.

        A subject is the hash of a question, rubric and answer. The search saves judging an
        identical answer again.
        """
        wanted, found = {subject.encode() for subject in subjects}, []
        for path in sorted(self.folder.glob("*.jsonl")) if wanted else ():
            lines = []
            for line in path.read_bytes().split(b"\n")[:-1]:
                if (subject := _SUBJECT.search(line)) and subject[1] in wanted:
                    wanted.remove(subject[1])
                    lines.append(line)
            found += parse_lines(lines, StoredVerdict, path)
        return found

    def audits(self, name: str, rubrics: Mapping[str, Rubric]) -> list[Audit]:
        """Return the stored audits of the subjects that are the keys of `rubrics`.

        A subject is the hash of a question, rubric and answer. A verdict that is found in another
        submission's file is copied to the file `name`.
        """
        own = self._log(name).read()
        copied = self._from_others(rubrics.keys() - {verdict.subject for verdict in own})
        if copied:
            self._log(name).append(*copied)
        return [
            Audit(
                judge=self._judge,
                judge_version=verdict.judge_version,
                prompt_hash=verdict.prompt_sha256,
                subject=verdict.subject,
                findings=verdict.findings,
                **vars(decide(verdict.findings, rubrics[verdict.subject])),
            )
            for verdict in (*own, *copied)
            if verdict.subject in rubrics
        ]
