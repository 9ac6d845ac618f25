"""The explorer's data: one entry per item, with a part for each of its instances."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from braintrace_eval.evidence import Presentation
from braintrace_eval.evidence.prompts import caption
from braintrace_eval.files import sha256
from braintrace_eval.items import Reference
from braintrace_eval.items.taxonomy import STEPS
from braintrace_eval.scoring import Record

Part = dict[str, Any]

_LONGEST_SHOWN = 30_000  # characters of an answer; the judge reads fewer


class Gallery:
    """A page's images, as links to the cache's files where the disk allows, else copies."""

    def __init__(self, page: Path) -> None:
        self._folder = page.with_name(f"{page.stem}-images")
        self._names: dict[str, str] = {}

    def add(self, source: str) -> str:
        if source not in self._names:
            name = self._names[source] = f"{sha256(os.path.basename(source))[:20]}.png"
            if len(self._names) == 1:
                self._folder.mkdir(parents=True, exist_ok=True)
            target = os.path.join(self._folder, name)
            with suppress(FileNotFoundError):
                os.unlink(target)
            try:
                os.link(source, target)
            except OSError:
                shutil.copyfile(source, target)
        return f"{self._folder.name}/{self._names[source]}"


def _evidence(shown: Presentation, gallery: Gallery | None) -> Part:
    views = zip(shown.plan.views, shown.images, strict=True) if gallery else ()
    return {
        "prompt": shown.prompt,
        "images": [
            [view.timepoint.position, number, caption(view), gallery and gallery.add(path)]
            for number, (view, path) in enumerate(views, 1)
        ],
    }


def _verdict(record: Record, *, shareable: bool) -> Part:
    answer, audit = record.prediction, record.audit
    if answer and len(answer) > _LONGEST_SHOWN:
        answer = f"[the start is left out here]\n{answer[-_LONGEST_SHOWN:]}"
    return {
        "outcome": {True: "passed", False: "failed", None: "pending"}[record.correct],
        "status": record.status,
        "answer": answer,
        "parsed": record.parsed_choice,
        "cutOff": record.finish_reason == "length",
        "note": None if shareable else record.note,  # a server's error can name a host or a path
        "audit": audit and audit.model_dump(include={"findings", "F", "S", "E", "U", "quality"}),
    }


def entries(
    instances: Iterable[Record | Reference],
    shown: Mapping[str, Presentation],
    gallery: Gallery | None,
) -> list[Part]:
    """With no gallery the page is shareable: it gets no pixel and no report quote."""
    items: dict[str, Part] = {}
    for instance in instances:
        r = instance.reference if isinstance(instance, Record) else instance
        part = {
            "id": r.id,
            "step": STEPS.get(r.step_id or "", r.step_id),
            "question": r.question,
            "options": r.options,
            "reference": r.rubric.reference_answer if r.rubric else r.gt_value,
            "quote": gallery and r.evidence_quote,
            **(_evidence(shown[r.id], gallery) if r.id in shown else {}),
            **(_verdict(instance, shareable=not gallery) if isinstance(instance, Record) else {}),
        }
        item = {"id": r.item_id, "track": r.config, "level": f"L{r.level}", "template": r.template}
        items.setdefault(r.item_id, item | {"kind": r.answer_type, "parts": []})["parts"].append(
            part
        )
    return list(items.values())
