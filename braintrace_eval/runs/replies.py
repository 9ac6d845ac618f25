"""This module defines the append-only logs that save each reply as soon as it arrives."""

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

# Each backend has its own name for the output token limit.
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_gen_toks")


class SavedReply(BaseModel):
    """This line of `replies.jsonl` records what was sent for an instance and what came back."""

    id: str
    fingerprint: str  # a hash of the prompts and the source files
    content_hash: str | None = None  # a hash of the prompts and pixels; None in version 0.1.0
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
    image_labels: tuple[str, ...] = ()  # those that were sent before their images
    image_names: list[str]
    # `history` hashes a conversation's earlier turns. `views_used` counts the viewer's images.
    history: str | None = Field(default=None, exclude_if=lambda value: value is None)
    views_used: int | None = Field(default=None, exclude_if=lambda value: value is None)

    @classmethod
    def to(cls, instance_id: str, shown: Presentation, **outcome: Any) -> Self:
        """Build the log entry for a reply, from the model's input and the request's outcome."""
        was_sent = outcome.get("status") != "error"
        return cls(
            id=instance_id,
            fingerprint=shown.fingerprint,
            content_hash=shown.content_hash() if was_sent else None,
            received=datetime.now(UTC).replace(microsecond=0),
            system_prompt=shown.system_prompt,
            prompt=shown.prompt_without_labels,
            image_labels=shown.labels,
            image_names=shown.image_names,
            **outcome,
        )

    @property
    def identity(self) -> Identity:
        return Identity(self.model_version, self.provider)

    @property
    def token_limit(self) -> int | None:
        """The output token limit of the request, or None if the limit was not recorded."""
        return next(filter(None, map(self.parameters.get, _TOKEN_LIMITS)), None)

    def was_cut_off_below(self, max_tokens: int) -> bool:
        """Return whether this reply was cut off by a token limit lower than `max_tokens`.

        A limit that was not recorded counts as lower.
        """
        return self.finish_reason == CUT_OFF and (self.token_limit or 0) < max_tokens

    def has_same_prompts(self, shown: Presentation) -> bool:
        """Return whether this saved reply has the same prompts and labels as an input."""
        sent = shown.system_prompt, shown.labels, shown.prompt_without_labels
        return (self.system_prompt, self.image_labels, self.prompt) == sent

    def is_reply_to(self, shown: Presentation) -> bool:
        """Return whether this saved reply was to the same prompts and pixels as the given input.

        If the scan files have moved, render the images of `shown` first.
        """
        if self.fingerprint == shown.fingerprint:
            return True
        if not self.has_same_prompts(shown):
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
    """Return the model that gave each instance's latest saved reply, by instance id in saved order.

    An instance is omitted if its latest entry is a withdrawal, a refusal or `no_evidence`.
    """
    latest = {reply.id: reply for reply in replies}
    return {id_: reply.identity for id_, reply in latest.items() if reply.status == "scored"}


class SavedTurn(BaseModel):
    """This line of `turns.jsonl` records a reply in which the model called the viewer."""

    format_version: Literal[2] = 2
    id: str
    fingerprint: str
    number: int  # counted from 0; this turn replaces any saved turns from that number on
    reply: Reply | None  # None withdraws those turns without adding a new turn

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, saved: Any) -> Any:
        """Convert a stored viewer turn from format version 1 to version 2.

        Version 1 kept only Claude's thinking blocks as the content. The text and the tool calls are
        added when the turn is sent back to the model.
        """
        if not isinstance(saved, dict) or saved.get("format_version") != 1:
            return saved
        reply = saved.get("reply")
        reply = reply and reply | {"content": reply.get("thinking", [])}
        return saved | {"format_version": 2, "reply": reply}


def turns_in(saved: Iterable[SavedTurn]) -> dict[tuple[str, str], list[Reply]]:
    """Group the saved replies that called the viewer by instance id and input fingerprint."""
    turns: dict[tuple[str, str], list[Reply]] = defaultdict(list)
    for turn in saved:
        turns[turn.id, turn.fingerprint][turn.number :] = [turn.reply] if turn.reply else []
    return turns


class Log(Generic[Stored]):
    """This is an append-only JSON Lines file that survives an interrupted write.

    A line counts only once its newline is written. The run folder's lock ensures a single writer.
    """

    def __init__(
        self,
        path: Path,
        shape: type[Stored],
        *,
        sync: bool,
        migrate: Callable[[Stored], Stored] = lambda entry: entry,
    ) -> None:
        self.path, self._shape, self._sync, self._migrate = path, shape, sync, migrate
        self._ends_with_newline = False

    def _complete_lines(self) -> bytes:
        content = self.path.read_bytes() if self.path.exists() else b""
        return content[: content.rfind(b"\n") + 1]

    def read(self) -> list[Stored]:
        entries = each_line(self._complete_lines().split(b"\n"), self._shape, self.path)
        return list(map(self._migrate, entries))

    def append(self, *entries: Stored) -> None:
        unwritten = b"".join(entry.model_dump_json().encode() + b"\n" for entry in entries)
        try:
            with self.path.open("ab", buffering=0) as file:
                if not self._ends_with_newline:
                    file.truncate(len(self._complete_lines()))
                self._ends_with_newline = False
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
                self._ends_with_newline = True
                if self._sync:
                    os.fsync(file.fileno())
        except OSError as error:
            raise IncompleteError(f"Cannot write {self.path}: {error.strerror}.") from None
