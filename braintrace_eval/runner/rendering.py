"""The first stage: evidence, patient by patient, a little ahead of the model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.items import Question, shuffled
from braintrace_eval.runner.modes import Steps
from braintrace_eval.sources.source import Damage
from braintrace_eval.threads import usable_cores, working_ahead

_PATIENTS_AHEAD_PER_WORKER = 16  # enough to even out patients with one study and with nineteen


def by_item(questions: Iterable[Question], presented: Mapping[str, Presentation]) -> list[Steps]:
    """Those with the same images come together, so that a prefix cache is used."""
    items: dict[str, dict[str, Presentation]] = defaultdict(dict)
    for question in questions:
        if question.id in presented:
            items[question.item_id][question.id] = presented[question.id]
    alike = defaultdict(list)
    for steps in items.values():
        alike[tuple(next(iter(steps.values())).images)].append(steps)
    return [steps for group in alike.values() for steps in group]


class Rendering:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.presented: dict[str, Presentation] = {}
        self.damaged: dict[str, list[Damage]] = {}  # by item id
        self.shared_images: set[tuple[str, ...]] = set()  # that several instances are shown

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
            presented, damaged = self._evidence.render_valid(of_patient[patient], in_parallel=False)
            self.presented.update(presented)
            self.damaged.update(damaged)
            uses = Counter(tuple(shown.images) for shown in presented.values() if shown.images)
            self.shared_images.update(images for images, count in uses.items() if count > 1)
            on_rendered(len(presented))
            return by_item(of_patient[patient], presented)

        workers = settings.workers or usable_cores()
        order, ahead = shuffled(of_patient, settings.seed), workers * _PATIENTS_AHEAD_PER_WORKER
        with working_ahead(render, order, workers, ahead) as patients:
            yield (steps for items in patients for steps in items)
