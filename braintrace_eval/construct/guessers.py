"""These baselines guess multiple-choice answers without comparing any images.

If a guesser scores well on an item list, that list has a shortcut.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from braintrace_eval.construct.cues import Cues
from braintrace_eval.items import Instance, Question, shuffled

_FOLDS = 5


class Guesser(NamedTuple):
    """A guesser learns which kind of option is most often correct among similar questions.

    `group_of` gives the key that groups similar questions. `kind_of` gives the feature of an option
    that is counted, such as its text or its position.
    """

    group_of: Callable[[Question, Cues], Hashable]
    kind_of: Callable[[Question, str], Hashable] = lambda _, option: option


def _time_between(question: Question) -> int:
    """Return the number of days that a question's visits span, as a bin: the number's bit length.

    The result is 0 if no day is known.
    """
    days = [int(float(each.day)) for each in question.timepoints if each.day is not None]
    return (max(days) - min(days)).bit_length() if days else 0


def _bin(size: float | None) -> int | None:
    """Return the bin of a size. Each bin is twice as wide as the one before."""
    return None if size is None else int(size).bit_length()


def _rank_by_length(question: Question, option: str) -> int:
    return sum(len(other) > len(option) for other in question.options)


GUESSERS = {
    "the template's commonest answer": Guesser(lambda q, _: q.template),
    "the commonest answer to the same words": Guesser(lambda q, _: (q.text, len(q.timepoints))),
    "the commonest answer after as many days": Guesser(lambda q, _: (q.template, _time_between(q))),
    "the commonest letter": Guesser(lambda q, _: q.template, lambda q, o: q.options.index(o)),
    "by the options' lengths": Guesser(lambda q, _: q.template, _rank_by_length),
    "by the size of the box": Guesser(
        lambda q, cues: (q.template, cues.box_mm and cues.box_mm // 4)
    ),
    "by the spacing of the slices": Guesser(lambda q, cues: (q.template, cues.slice_gaps_mm)),
    "by the pixels of a single visit": Guesser(lambda q, cues: (q.template, _bin(cues.bright_mm2))),
}


class Guessed(NamedTuple):
    """This row of guessers.csv gives one guesser's accuracy, and the accuracy of chance."""

    guesser: str
    score: float
    chance: float
    items: int


def _scores(
    guesser: Guesser, train: Sequence[Instance], test: Sequence[Instance], cues: Mapping[str, Cues]
) -> list[float]:
    """Fit a guesser on `train`, and return its expected accuracy on each instance of `test`."""

    def group(question: Question) -> Hashable:
        return guesser.group_of(question, cues.get(question.item_id, Cues()))

    correct: dict[Hashable, Counter[Hashable]] = defaultdict(Counter)
    for question, reference, _ in train:
        correct[group(question)][guesser.kind_of(question, reference.answer_text)] += 1
    scores = []
    for question, reference, _ in test:
        votes = {
            o: correct[group(question)][guesser.kind_of(question, o)] for o in question.options
        }
        best = [option for option, count in votes.items() if count == max(votes.values())]
        scores.append((reference.gt_value in best) / len(best))  # a tie is broken at random
    return scores


def cross_validated(
    guesser: Guesser, closed: Sequence[Instance], cues: Mapping[str, Cues], seed: int
) -> list[tuple[str, float]]:
    """Return the patient and a guesser's expected accuracy for each multiple-choice instance.

    The folds are split by patient, so a guesser is never tested on a patient that it learnt from.
    """
    patients = shuffled({each.question.patient_id for each in closed}, seed)
    fold_of = {patient: at % _FOLDS for at, patient in enumerate(patients)}
    scores = list[tuple[str, float]]()
    for fold in range(_FOLDS):
        train = [each for each in closed if fold_of[each.question.patient_id] != fold]
        test = [each for each in closed if fold_of[each.question.patient_id] == fold]
        tested = (each.question.patient_id for each in test)
        scores += zip(tested, _scores(guesser, train, test, cues), strict=True)
    return scores


def try_guessers(
    instances: Sequence[Instance], cues: Mapping[str, Cues], seed: int
) -> list[Guessed]:
    """Return each guesser's cross-validated accuracy on the multiple-choice instances.

    The result is empty with fewer than two patients. `cues` is keyed by item id.
    """
    closed = [each for each in instances if each.reference.closed]
    if len({each.question.patient_id for each in closed}) < 2:
        return []
    chance = round(fmean(1 / len(each.question.options) for each in closed), 4)
    results = []
    for name, guesser in GUESSERS.items():
        accuracy = fmean(score for _, score in cross_validated(guesser, closed, cues, seed))
        results.append(Guessed(name, round(accuracy, 4), chance, len(closed)))
    return results
