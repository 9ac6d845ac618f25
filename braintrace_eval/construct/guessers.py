"""Guessers that see no image. A list that they pass does not test seeing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

from braintrace_eval.items import Instance, Question, shuffled

_FOLDS = 5


class Guesser(NamedTuple):
    """It learns which kind of option is most often right, among questions that look alike."""

    looks: Callable[[Question], Hashable]
    kind_of: Callable[[Question, str], Hashable] = lambda _, option: option


def _time_between(question: Question) -> int:
    """The days that the studies span, to a factor of two."""
    days = [int(float(each.day)) for each in question.timepoints if each.day is not None]
    return (max(days) - min(days)).bit_length() if days else 0


def _rank_by_length(question: Question, option: str) -> int:
    return sum(len(other) > len(option) for other in question.options)


GUESSERS = {
    "the template's commonest answer": Guesser(lambda q: q.template),
    "the commonest answer to the same words": Guesser(lambda q: (q.text, len(q.timepoints))),
    "the commonest answer after as many days": Guesser(lambda q: (q.template, _time_between(q))),
    "the commonest letter": Guesser(lambda q: q.template, lambda q, o: q.options.index(o)),
    "by the options' lengths": Guesser(lambda q: q.template, _rank_by_length),
}


class Guessed(NamedTuple):
    guesser: str
    score: float
    chance: float
    items: int


def _scores(guesser: Guesser, learnt: Sequence[Instance], tried: Sequence[Instance]) -> list[float]:
    right: dict[Hashable, Counter[Hashable]] = defaultdict(Counter)
    for question, reference, _ in learnt:
        right[guesser.looks(question)][guesser.kind_of(question, reference.answer_text)] += 1
    scores = []
    for question, reference, _ in tried:
        votes = {
            o: right[guesser.looks(question)][guesser.kind_of(question, o)]
            for o in question.options
        }
        best = [option for option, count in votes.items() if count == max(votes.values())]
        scores.append((reference.gt_value in best) / len(best))  # among equals, it draws lots
    return scores


def try_guessers(instances: Sequence[Instance], seed: int) -> list[Guessed]:
    """Each guesser's score on the closed items. It never learns from the patient it is tried on."""
    closed = [each for each in instances if each.reference.closed]
    patients = shuffled({each.question.patient_id for each in closed}, seed)
    if len(patients) < 2:
        return []
    fold_of = {patient: at % _FOLDS for at, patient in enumerate(patients)}
    chance = fmean(1 / len(each.question.options) for each in closed)
    results = []
    for name, guesser in GUESSERS.items():
        scores = []
        for fold in range(_FOLDS):
            learnt = [each for each in closed if fold_of[each.question.patient_id] != fold]
            tried = [each for each in closed if fold_of[each.question.patient_id] == fold]
            scores += _scores(guesser, learnt, tried)
        results.append(Guessed(name, round(fmean(scores), 4), round(chance, 4), len(closed)))
    return results
