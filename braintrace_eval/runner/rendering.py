"""The first stage: evidence, patient by patient, a little ahead of the model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.items import Question, shuffled
from braintrace_eval.runner.modes import Steps
from braintrace_eval.sources.source import Damage
from braintrace_eval.threads import usable_cores, working_ahead

_PATIENTS_AHEAD_PER_WORKER = 16  # enough to even out patients with one study and with nineteen


def by_item(questions: Iterable[Question], presented: Mapping[str, Presentation]) -> list[Steps]:
    items: dict[str, dict[str, Presentation]] = defaultdict(dict)
    for question in questions:
        if question.id in presented:
            items[question.item_id][question.id] = presented[question.id]
    return list(items.values())


class Rendering:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.presented: dict[str, Presentation] = {}
        self.damaged: dict[str, list[Damage]] = {}  # by item id

    @contextmanager
    def streaming(
        self, questions: Sequence[Question], on_rendered: Callable[[int], None]
    ) -> Iterator[Iterator[Steps]]:
        """Patients come in a seeded order, so that a run that stops is a fair sample of them."""
        settings = self._evidence.settings
        of_patient = defaultdict(list)
        for question in questions:
            of_patient[question.patient_id].append(question)

        def render(patient: str) -> list[Steps]:
            presented, damaged = self._evidence.prepare_sound(of_patient[patient])
            self.presented.update(presented)
            self.damaged.update(damaged)
            on_rendered(len(presented))
            return by_item(of_patient[patient], presented)

        workers = settings.workers or usable_cores()
        order, ahead = shuffled(of_patient, settings.seed), workers * _PATIENTS_AHEAD_PER_WORKER
        with working_ahead(render, order, workers, ahead) as patients:
            yield (steps for items in patients for steps in items)
