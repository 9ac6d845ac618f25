"""This module shows one instance in a notebook, with its images and each run's answer."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from braintrace_eval.core.errors import InputError, some
from braintrace_eval.evidence.cached_images import as_data_uri
from braintrace_eval.evidence.prompts import caption
from braintrace_eval.items.taxonomy import OPTION_LETTERS
from braintrace_eval.report.formats import printable
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.verdicts import outcome_of, reasons_in_words
from braintrace_eval.runs import Run
from braintrace_eval.scoring import Record
from braintrace_eval.workflows.report import inputs_of


def _answer_lines(
    name: str, record: Record, judge: str, reference: str
) -> Iterator[tuple[str, str]]:
    if record.reference.answer_text != reference:  # as in a twin
        yield f"Reference of {name}", record.reference.answer_text
    repeat = f", repeat {record.repeat}" if record.repeat else ""
    yield f"Answer of {name}{repeat}", record.prediction or record.note or "There is no answer."
    yield "Verdict", f"{outcome_of(record, judge)}. {reasons_in_words(record, judge)}".strip()


class InstanceView:
    """A view of an instance has its question, images, reference and answers.

    A notebook shows the images. `print` shows everything else.
    """

    def __init__(self, instance_id: str, runs: Mapping[str, Run]) -> None:
        found = [
            (name, run, r) for name, run in runs.items() for r in run.records if r.id == instance_id
        ]
        if not found:
            ids = dict.fromkeys(record.id for run in runs.values() for record in run.records)
            near = [each for each in ids if each.startswith(f"{instance_id}/")] or ids
            raise InputError(
                f"There is no instance {instance_id!r}. Give an id such as {some(near)}."
            )
        name, run, record = found[0]
        reference = record.reference
        options = zip(OPTION_LETTERS, reference.options, strict=False)
        lines = [
            ("Question", "\n".join([reference.question, *(f"{a}) {b}" for a, b in options)])),
            ("Reference", reference.answer_text),
            *(
                line
                for n, own, r in found
                for line in _answer_lines(n, r, own.info.judge, reference.answer_text)
            ),
        ]
        inputs, notes = inputs_of(
            replace(run.first, records=[record]), {}, shareable=False, advises=False
        )
        shown, calls = inputs.shown.get(instance_id), inputs.viewer_calls.get(instance_id, ())
        pictures = list(zip(shown.plan.views, shown.images, strict=True)) if shown else []
        pictures += [(each.view, each.image) for each in calls if each.view and each.image]
        if (
            len({(own.info.protocol, own.info.ablation, own.info.image_cap) for _, own, _ in found})
            > 1
        ):
            notes = [*notes, f"The runs had different inputs. This is the input of {name}."]
        self._id, self._lines = instance_id, [*lines, *(("Note", note) for note in notes)]
        self._pictures = [(caption(view), path) for view, path in pictures]

    def __repr__(self) -> str:
        images = (
            [("Images", "; ".join(text for text, _ in self._pictures))] if self._pictures else []
        )
        lines = (f"{title}: {text}" for title, text in [*images, *self._lines])
        return printable("\n".join([self._id, *lines]))

    def _repr_html_(self) -> str:
        images = [(text, as_data_uri(path)) for text, path in self._pictures]
        return "".join(
            fill_template("notebook_instance.html", id=self._id, images=images, lines=self._lines)
        )
