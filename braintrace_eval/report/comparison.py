"""This module compares several runs: it names them, runs paired tests and words the notes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import combinations, pairwise, product
from typing import NamedTuple

from braintrace_eval.analysis.comparison import (
    Difference,
    RankRange,
    holm,
    paired,
    places_by_value,
    standings,
)
from braintrace_eval.analysis.figures import HEADLINE, Outcome, outcomes
from braintrace_eval.analysis.sign_flip import SIGNIFICANCE
from braintrace_eval.core.errors import InputError, some, that_apply
from braintrace_eval.evidence import Condition
from braintrace_eval.report.caveats import caveats, decoding_labels, setting_in_words, who_answered
from braintrace_eval.report.formats import run_name, short_name
from braintrace_eval.report.sharing import shareable_decoding, shareable_info
from braintrace_eval.runs import Run, RunInfo, comparable
from braintrace_eval.runs.info import DECIDES_VERDICTS
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE

_SETTINGS = (
    *Condition.model_fields,
    "volumes",
    "mode",
    "views",
    *DECIDES_VERDICTS,
    "scorer_version",
    "settle_pending",
)
_MODEL_ONLY_SETTINGS = ("backend", "decoding")
_SETTING_NAMES = {
    "system_prompt_sha256": "system prompt",
    "show_columns": "columns shown",
    "volumes": "native volumes",
    "judge_prompt_sha256": "judge's prompt",
    "settle_pending": "counting pending instances as incorrect",
    "max_tokens": "token limit",
    "request": "extra request fields",
}


class Labels(NamedTuple):
    """These are the labels that a study file gives a run.

    `series` names a checkpoint series, and `step` is the checkpoint's training step.
    """

    group: str | None = None
    series: str | None = None
    step: float | None = None


class PairTest(NamedTuple):
    """This is the paired test of two runs on one score, with its Holm-corrected p-value."""

    figure: str
    first: str
    second: str
    result: Difference
    p_holm: float

    @property
    def lead(self) -> tuple[str, str]:
        """Return the two runs' names with the higher-scoring run first, significant or not."""
        is_ahead = self.result.difference > 0
        return (self.first, self.second) if is_ahead else (self.second, self.first)

    @property
    def winner(self) -> str | None:
        """Return the name of the run that is significantly ahead, or None."""
        return self.lead[0] if self.p_holm < SIGNIFICANCE else None

    def seen_from(self, name: str) -> "PairTest":
        """Return the same test with the named run in first position."""
        if name == self.first:
            return self
        return self._replace(first=self.second, second=self.first, result=self.result.reversed())


def _named(runs: Sequence[Run], *, shareable: bool) -> dict[str, Run]:
    """Give each run a unique display name, and return the runs keyed by those names.

    Runs with the same name use their folders' names instead. If names still clash, all are
    numbered.
    """
    names = [run_name(run, shareable=shareable) for run in runs]
    uses = Counter(names)
    for position, run in enumerate(runs):
        if uses[names[position]] > 1:
            names[position] = run.path.resolve().name
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return dict(zip(names, runs, strict=True))


class Comparison:
    """A comparison holds several runs and the paired tests between them.

    `baseline` must be one of `runs`. `labels` has one entry for each run, in the same order.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        baseline: Run | None = None,
        labels: Sequence[Labels] = (),
        *,
        shareable: bool = False,
    ) -> None:
        first = runs[0]
        if other := next((r for r in runs if r.info.items_sha256 != first.info.items_sha256), None):
            raise InputError(
                f"{first.path} and {other.path} have different item lists, "
                "so they cannot be compared."
            )
        self.origin, self.shareable = first.info.origin, shareable
        self.runs = _named(runs, shareable=shareable)
        self.readers = {name: run for name, run in self.runs.items() if run.info.is_human}
        self.baseline = self.name_of(baseline) if baseline else None
        of_run = {name: outcomes(run.records, run.info.judge) for name, run in self.runs.items()}
        self.labels = dict(
            zip(
                self.runs,
                labels or [Labels(None, r.info.series, r.info.step) for r in runs],
                strict=True,
            )
        )
        self.observed = {
            figure: {name: own[figure] for name, own in of_run.items() if figure in own}
            for figure in HEADLINE
        }
        # Readers' tests get a separate correction, so adding a reader changes no finding among
        # models.
        self.tests = [
            test
            for figure in HEADLINE
            for pairs in (self._pairs(), self._readers_pairs())
            for test in self._tests_on(figure, pairs)
        ]

    @property
    def models(self) -> list[str]:
        return [name for name in self.runs if name not in self.readers]

    @property
    def figures(self) -> list[str]:
        """Return the names of the headline scores that at least one of the compared runs has."""
        return [figure for figure in HEADLINE if self.observed[figure]]

    def _of_models(self, figure: str) -> dict[str, list[Outcome]]:
        return {n: own for n, own in self.observed[figure].items() if n not in self.readers}

    @cached_property
    def series(self) -> dict[str, list[str]]:
        """Return the compared runs' names for each checkpoint series, in order of training step."""
        found = defaultdict(list)
        for name in sorted(self.runs, key=lambda name: self.labels[name].step or 0):
            if series := self.labels[name].series:
                found[series].append(name)
        return dict(found)

    @property
    def finished(self) -> list[str]:
        """Return the models' names, without the checkpoints that precede the last of a series."""
        earlier = {name for own in self.series.values() for name in own[:-1]}
        return [name for name in self.models if name not in earlier]

    def _pairs(self) -> list[tuple[str, str]]:
        """Return the pairs of model names that this comparison tests.

        With a baseline, each model is paired with the baseline, unless that is a human reader.
        Otherwise every pair is tested. In both cases, only the last checkpoint of a checkpoint
        series is paired with all other models, and each checkpoint is paired with the previous one.
        """
        in_turn = [
            (later, before) for own in self.series.values() for before, later in pairwise(own)
        ]
        among_finished = list(combinations(self.finished, 2))
        if self.baseline in self.readers:
            pairs = []
        elif self.baseline:
            pairs = [(name, self.baseline) for name in self.models if name != self.baseline]
        else:
            pairs = among_finished
        last = {own[-1] for own in self.series.values()}
        further = [*(pair for pair in among_finished if last.intersection(pair)), *in_turn]
        return pairs + [pair for pair in further if pair not in pairs and pair[::-1] not in pairs]

    def _readers_pairs(self) -> list[tuple[str, str]]:
        return [*product(self.readers, self.models), *combinations(self.readers, 2)]

    def _tests_on(self, figure: str, pairs: Sequence[tuple[str, str]]) -> list[PairTest]:
        """Test pairs of runs on one score, with Holm's correction over those pairs.

        Return the tests. A pair is skipped if a run lacks the score, if the runs have no instance
        in common, or if a common instance is pending. The leaderboard corrects in the same way.
        """
        observed = self.observed[figure]
        results = {
            (a, b): result
            for a, b in pairs
            if a in observed and b in observed and (result := paired(observed[a], observed[b]))
        }
        adjusted = holm({pair: result.p for pair, result in results.items()})
        return [PairTest(figure, *pair, result, adjusted[pair]) for pair, result in results.items()]

    def name_of(self, run: Run) -> str:
        return next(name for name, own in self.runs.items() if own is run)

    def tests_of(self, name: str) -> list[PairTest]:
        """Return the tests that involve the named run, each with that run in first position."""
        return [test.seen_from(name) for test in self.tests if name in (test.first, test.second)]

    def shown(self, info: RunInfo) -> RunInfo:
        """Return a copy of a run's settings for display, without local paths in judge and decoding.

        The tables may be shared even when the page may not. If this comparison is shareable, all
        the settings are reduced to what may be shared.
        """
        if self.shareable:
            return shareable_info(info)
        public = {"judge": short_name(info.judge), "decoding": shareable_decoding(info.decoding)}
        return info.model_copy(update=public)

    def why_not_comparable(self, figure: str, *names: str) -> str | None:
        """Return the reason why the named runs cannot be ranked on a score, or None if they can.

        With no names, check all the models that have the score.
        """
        infos = [self.runs[name].info for name in names or self._of_models(figure)]
        return comparable.why_not_comparable(infos, judged=HEADLINE[figure].judged)

    def best(self, figure: str) -> str | None:
        """Return the name of the model that is significantly ahead of every other on a score.

        Return None if there is no such model, or if the models are not comparable.
        """
        scores = {
            name: self.runs[name].summary.headline[figure] for name in self._of_models(figure)
        }
        if not scores or self.why_not_comparable(figure):
            return None
        top = max(scores, key=lambda name: scores[name].value or 0)
        won = (test for test in self.tests if test.figure == figure and test.winner)
        leads = [test.lead for test in won if not self._has_a_reader(test)]
        return top if standings(scores, leads)[top].leads_all else None

    @cached_property
    def places(self) -> dict[str, dict[str, RankRange]]:
        """Return the models' ranks, without significance tests, keyed by score and then model.

        A score is omitted if it is pending, not comparable, tied for all, or has only one model.
        """
        return {
            figure: ranked
            for figure in HEADLINE
            if len(observed := self._of_models(figure)) > 1
            and not self.why_not_comparable(figure)
            and (ranked := places_by_value(observed))
        }

    @cached_property
    def remarks(self) -> dict[str, list[str]]:
        """Return the short remarks to show beside each run's name, keyed by that name."""
        return {name: self._remarks_of(name) for name in self.runs}

    def remarks_on_first(self, name: str) -> list[str]:
        """Return the named run's remarks, with "first repeat" in place of its number of repeats.

        They are for a table row that uses only the run's first repeat.
        """
        pooled = f"{len(self.runs[name].repeats)} repeats"
        return ["first repeat" if each == pooled else each for each in self.remarks[name]]

    def _remarks_of(self, name: str) -> list[str]:
        run, infos = self.runs[name], [run.info for run in self.runs.values()]
        info, judges = self.shown(run.info), {each.judge for each in infos} - {NONE}
        decodings = (shareable_decoding(each.decoding) for each in infos)
        found = [
            name == self.baseline and "baseline",
            run.repeats and f"{len(run.repeats)} repeats",
            *info.scope_labels,
            run.summary.partial and "partial",
            info.ablation not in (None, "unknown") and f"ablation {info.ablation}",
            info.mode_in_words,
            len({each.protocol for each in infos}) > 1 and f"protocol {info.protocol}",
            len({each.image_cap for each in infos}) > 1 and f"image cap {info.image_cap}",
            any(each.inline_labels for each in infos) and info.has_legend and "labels in a legend",
            len({each.deep_stacks for each in infos}) > 1 and info.deep_stacks and "deeper stacks",
            len({each.system_prompt_sha256 for each in infos}) > 1
            and f"system prompt {info.system_prompt_sha256[:8]}",
            len({each.show_columns for each in infos}) > 1
            and f"also shown {' and '.join(info.show_columns) or 'no column'}",
            *decoding_labels(info.decoding, decodings, with_defaults=False),
            *who_answered(run.info),
            (len(judges) > 1 or info.judge == KEYWORDS) and f"judge {info.judge}",
            info.judge_failed and "judge failed its trial",
        ]
        return that_apply(found)

    def remarks_on(self, *names: str) -> str:
        """Join the named runs' remarks into one text, for a table row about all those runs.

        The remark "baseline" is omitted.
        """
        own = {name: [r for r in self.remarks[name] if r != "baseline"] for name in names}
        return "; ".join(
            f"{name}: {', '.join(remarks)}" for name, remarks in own.items() if remarks
        )

    def _setting(self, names: Collection[str]) -> str:
        """Return a sentence that gives the protocol, image cap and judge of the named runs."""
        infos = [self.shown(self.runs[name].info) for name in names]
        titles = {"protocol": "Protocol", "image_cap": "image cap", "judge": "judge"}
        values = {f: dict.fromkeys(str(getattr(info, f)) for info in infos) for f in titles}
        return ", ".join(f"{titles[f]} {' or '.join(values[f])}" for f in titles) + "."

    def _caveats(self, names: Collection[str]) -> list[str]:
        """Return the caveats of the named runs, without duplicates.

        A caveat that applies to only some of the runs starts with their names.
        """
        holders = defaultdict(list)
        for name in names:
            for caveat in caveats(self.runs[name].info, self.runs[name].summary):
                holders[caveat].append(name)
        own = [
            caveat if len(those) == len(names) else f"{', '.join(those)}: {caveat}"
            for caveat, those in holders.items()
        ]
        return [*own, *self._pending_notes(names)]

    def _pending_notes(self, names: Collection[str]) -> Iterator[str]:
        for name in names:
            headline = self.runs[name].summary.headline
            if waiting := [
                a.title for f, a in HEADLINE.items() if f in headline and headline[f].pending
            ]:
                yield (
                    f"{name} is pending on {'; '.join(waiting)}. It is not tested against other "
                    "runs on those scores, so no run is ranked or marked as best there."
                )

    def powerless_notes(self) -> Iterator[str]:
        """Yield a note if any score has too few patients for a test to be significant.

        With k patients, the exact test's smallest possible p-value is 2 / 2**k.
        """
        titles = []
        for figure, axis in HEADLINE.items():
            tests = [t for t in self.tests if t.figure == figure and not self._has_a_reader(t)]
            least = [len(tests) * 2.0 ** (1 - test.result.patients) for test in tests]
            titles += [axis.title] if least and min(least) >= SIGNIFICANCE else []
        if titles:
            yield f"With so few patients, no test could be significant on {'; '.join(titles)}."

    def _has_a_reader(self, test: PairTest) -> bool:
        return not self.readers.keys().isdisjoint(test.lead)

    def notes_on(self, names: Collection[str]) -> list[str]:
        """Return the settings and caveats to print under a table or plot of the named runs."""
        return [self._setting(names), *self._caveats(names)]

    @property
    def method(self) -> str:
        """Return a description of which pairs of runs are tested, and how."""
        if self.baseline:
            pairs = f"Each run is tested against {self.baseline}"
            pairs += ", the last checkpoint of a series against the other models" * bool(
                self.series
            )
        elif self.series:
            pairs = (
                "Every pair of models is tested (for a checkpoint series, only its last checkpoint)"
            )
        else:
            pairs = "Every pair of runs is tested"
        checkpoints = ", and each checkpoint against the previous one" if self.series else ""
        readers = (
            " Each human reader is tested against each model, with a separate correction, and is "
            "not ranked."
        )
        return (
            f"{pairs}{checkpoints}. The test is the exact paired sign-flip test over patients, at "
            "5%, with Holm's correction within each score."
            f"{readers if self.readers else ''}"
        )

    def _changes(self, first: RunInfo, other: RunInfo) -> Iterator[str]:
        """Yield a phrase for each setting that differs between two runs.

        If either run is a human reader's, the settings that only a model has are ignored.
        """
        are_models = not (first.is_human or other.is_human)
        names = _SETTINGS + _MODEL_ONLY_SETTINGS * are_models
        for name, values in self.shown(first).differing(self.shown(other), names).items():
            title = _SETTING_NAMES.get(name, name.replace("_", " "))
            yield f"{title} ({' against '.join(map(setting_in_words, values))})"
        if are_models and first.model_args != other.model_args:
            yield "the model's arguments"  # their values can be local paths

    def _setting_notes(self) -> list[str]:
        first_name, *others = (*self.models, *self.readers)
        first = self.runs[first_name].info
        differing = defaultdict(list)
        for name in others:
            if changes := ", ".join(self._changes(first, self.runs[name].info)):
                differing[changes].append(name)
        return [
            f"{first_name} differs from {some(names)} in {changes}."
            for changes, names in differing.items()
        ]

    def unranked_notes(self) -> Iterator[str]:
        """Yield a note that lists the scores on which the models cannot be ranked, and why."""
        unranked = [
            f"{axis.title} ({obstacle})"
            for figure, axis in HEADLINE.items()
            if len(self._of_models(figure)) > 1 and (obstacle := self.why_not_comparable(figure))
        ]
        if unranked:
            yield (
                f"Not ranked, and no best is marked: {'; '.join(unranked)}. On those scores, "
                "a lead may have no mark even if it is significant."
            )

    @cached_property
    def notes(self) -> list[str]:
        return [
            *self._setting_notes(),
            *self._caveats(self.runs),
            *self.powerless_notes(),
            *self.unranked_notes(),
        ]
