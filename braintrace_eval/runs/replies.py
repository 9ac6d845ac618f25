"""Logs that take one line at a time, so that what was paid for is on disk at once."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, Literal, Self

from pydantic import BaseModel, Field, model_validator

from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.evidence import Presentation
from braintrace_eval.models import Identity, Reply, Usage
from braintrace_eval.models.completions import CUT_OFF
from braintrace_eval.models.model import NOT_ASKED
from braintrace_eval.scoring import Answer, Status
from braintrace_eval.storage.files import Stored, each_line

# As backends name it.
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_gen_toks")


class SavedReply(BaseModel):
    """A line of `replies.jsonl`: what was sent for an instance, and what came back."""

    id: str
    fingerprint: str  # of the words and the source files
    content_hash: str | None = None  # of the words and the pixels; version 0.1.0 kept none
    status: Status = "scored"
    text: str | None = None
    finish_reason: str | None = None
    note: str | None = None
    model_version: str | None = None
    received: datetime | None = None  # releases up to 0.6.0 kept no time
    provider: str | None = Field(default=None, exclude_if=lambda value: value is None)
    parameters: dict[str, Any] = {}
    usage: Usage | None = None
    system_prompt: str
    prompt: str
    image_names: list[str]
    # In a conversation, a hash of what was said before. With the viewer, the images that it showed.
    history: str | None = Field(default=None, exclude_if=lambda value: value is None)
    views_used: int | None = Field(default=None, exclude_if=lambda value: value is None)

    @classmethod
    def to(cls, instance_id: str, shown: Presentation, **outcome: Any) -> Self:
        was_sent = outcome.get("status") != "error"
        return cls(
            id=instance_id,
            fingerprint=shown.fingerprint,
            content_hash=shown.content_hash() if was_sent else None,
            received=datetime.now(UTC).replace(microsecond=0),
            system_prompt=shown.system_prompt,
            prompt=shown.prompt,
            image_names=shown.image_names,
            **outcome,
        )

    @property
    def identity(self) -> Identity:
        return Identity(self.model_version, self.provider)

    @property
    def token_limit(self) -> int | None:
        """The limit that its request had."""
        return next(filter(None, map(self.parameters.get, _TOKEN_LIMITS)), None)

    def was_cut_off_below(self, max_tokens: int) -> bool:
        return self.finish_reason == CUT_OFF and (self.token_limit or 0) < max_tokens

    def has_words_of(self, shown: Presentation) -> bool:
        return (self.system_prompt, self.prompt) == (shown.system_prompt, shown.prompt)

    def is_reply_to(self, shown: Presentation) -> bool:
        """Whether it answers these words and pixels. If files have moved, draw `shown` first."""
        if self.fingerprint == shown.fingerprint:
            return True
        if not self.has_words_of(shown):
            return False
        if self.content_hash:
            return self.content_hash == shown.content_hash()
        return self.fingerprint in shown.former_fingerprints()

    @property
    def answer(self) -> Answer:
        if self.status == "error":  # the line withdraws an earlier reply
            return Answer(None, "error", note=f"{NOT_ASKED} again: {self.note}")
        return Answer(self.text, self.status, self.finish_reason, self.note, self.views_used)


def identities_in(replies: Iterable[SavedReply]) -> dict[str, Identity]:
    """What gave each instance's latest reply, unless that was withdrawn, in the order saved."""
    latest = {reply.id: reply for reply in replies}
    return {id_: reply.identity for id_, reply in latest.items() if reply.status == "scored"}


class SavedTurn(BaseModel):
    """A line of `turns.jsonl`: a reply that called the viewer."""

    format_version: Literal[2] = 2
    id: str
    fingerprint: str
    number: int  # from 0; it replaces any turns from that number on
    reply: Reply | None  # None only withdraws them

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, saved: Any) -> Any:
        """It kept only Claude's thinking. The text and calls are added when that is sent."""
        if not isinstance(saved, dict) or saved.get("format_version") != 1:
            return saved
        reply = saved.get("reply")
        reply = reply and reply | {"content": reply.get("thinking", [])}
        return saved | {"format_version": 2, "reply": reply}


def turns_in(saved: Iterable[SavedTurn]) -> dict[tuple[str, str], list[Reply]]:
    """The replies that called the viewer, by instance id and fingerprint."""
    turns: dict[tuple[str, str], list[Reply]] = defaultdict(list)
    for turn in saved:
        turns[turn.id, turn.fingerprint][turn.number :] = [turn.reply] if turn.reply else []
    return turns


class Log(Generic[Stored]):
    """A line counts once its newline is written. One writer at a time: the folder is locked."""

    def __init__(
        self,
        path: Path,
        shape: type[Stored],
        *,
        sync: bool,
        migrate: Callable[[Stored], Stored] = lambda entry: entry,
    ) -> None:
        self.path, self._shape, self._sync, self._migrate = path, shape, sync, migrate
        self._ends_whole = False

    def _whole_lines(self) -> bytes:
        content = self.path.read_bytes() if self.path.exists() else b""
        return content[: content.rfind(b"\n") + 1]

    def read(self) -> list[Stored]:
        entries = each_line(self._whole_lines().split(b"\n"), self._shape, self.path)
        return list(map(self._migrate, entries))

    def append(self, *entries: Stored) -> None:
        unwritten = b"".join(entry.model_dump_json().encode() + b"\n" for entry in entries)
        try:
            with self.path.open("ab", buffering=0) as file:
                if not self._ends_whole:
                    file.truncate(len(self._whole_lines()))
                self._ends_whole = False
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
                self._ends_whole = True
                if self._sync:
                    os.fsync(file.fileno())
        except OSError as error:
            raise IncompleteError(f"Cannot write {self.path}: {error.strerror}.") from None
