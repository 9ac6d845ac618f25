"""Logs that take one line at a time, so that what was paid for is on disk at once."""

import os
import threading
from pathlib import Path
from typing import Any, Generic

from pydantic import BaseModel

from braintrace_eval.errors import IncompleteError
from braintrace_eval.files import Stored, parse_lines
from braintrace_eval.models import Usage
from braintrace_eval.scoring import Answer, Status


class SavedReply(BaseModel):
    """A line of `replies.jsonl`: what was sent for an instance, and what came back."""

    id: str
    fingerprint: str  # of the input, so that a changed image or prompt is asked again
    status: Status = "scored"
    text: str | None = None
    finish_reason: str | None = None
    note: str | None = None
    model_version: str | None = None
    parameters: dict[str, Any] = {}
    usage: Usage | None = None
    system_prompt: str
    prompt: str
    image_names: list[str]

    @property
    def answer(self) -> Answer:
        return Answer(self.text, self.status, self.finish_reason, self.note)


class Log(Generic[Stored]):
    """A line counts once its newline is written. One writer at a time: the folder is locked."""

    def __init__(self, path: Path, shape: type[Stored], *, sync: bool) -> None:
        self.path, self._shape, self._sync = path, shape, sync
        self._lock = threading.Lock()
        self._ends_whole = False

    def _whole_lines(self) -> bytes:
        content = self.path.read_bytes() if self.path.exists() else b""
        return content[: content.rfind(b"\n") + 1]

    def read(self) -> list[Stored]:
        return parse_lines(self._whole_lines().split(b"\n"), self._shape, self.path)

    def append(self, entry: Stored) -> None:
        line = entry.model_dump_json().encode() + b"\n"
        try:
            with self.path.open("ab", buffering=0) as file:
                with self._lock:
                    if not self._ends_whole:
                        file.truncate(len(self._whole_lines()))
                    self._ends_whole = False
                    while line:
                        line = line[file.write(line) :]
                    self._ends_whole = True
                if self._sync:
                    os.fsync(file.fileno())
        except OSError as error:
            raise IncompleteError(f"Cannot write {self.path}: {error.strerror}.") from None
