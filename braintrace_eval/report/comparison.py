"""Several runs side by side: their names, the paired tests, and what must be said of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from braintrace_eval.analysis.comparison import (
    Difference,
    holm,
    paired,
    ranks_by_value,
    significant,
    standings,
)
from braintrace_eval.analysis.figures import HEADLINE, outcomes
from braintrace_eval.analysis.sign_flip import SIGNIFICANCE
from braintrace_eval.errors import InputError, some, that_apply
from braintrace_eval.evidence import Condition
from braintrace_eval.report.caveats import caveats, decoding_labels, who_answered
from braintrace_eval.report.formats import run_name, short_name
from braintrace_eval.report.sharing import shareable_decoding, shareable_info
from braintrace_eval.runs import Run, RunInfo, comparable
from braintrace_eval.runs.info import DECIDES_VERDICTS
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE

_SETTINGS = (
    *Condition.model_fields,
    "backend",
    "volumes",
    "mode",
    "views",
    "decoding",
    *DECIDES_VERDICTS,
    "scorer_version",
    "settle_pending",
)


class PairTest(NamedTuple):
    figure: str
    first: str
    second: str
    result: Difference
    p_holm: float

    @property
    def lead(self) -> tuple[str, str]:
        """The run that is ahead, significantly or not, and then the other."""
        is_ahead = self.result.difference > 0
        return (self.first, self.second) if is_ahead else (self.second, self.first)

    @property
    def winner(self) -> str | None:
        return self.lead[0] if self.p_holm < SIGNIFICANCE else None

    def seen_from(self, name: str) -> "PairTest":
        """The same test, with that run as the first."""
        if name == self.first:
            return self
        return self._replace(first=self.second, second=self.first, result=self.result.reversed())


def _named(runs: Sequence[Run], *, shareable: bool) -> dict[str, Run]:
    """The runs by unique names: their own, else their folders', else numbered."""
    names = [run_name(run, shareable=shareable) for run in runs]
    uses = Counter(names)
    for position, run in enumerate(runs):
        if uses[names[position]] > 1:
            names[position] = run.path.resolve().name
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return dict(zip(names, runs, strict=True))


class Comparison:
    """Runs and their paired tests: every pair, or each against `baseline`, one of `runs`."""

    def __init__(
        self, runs: Sequence[Run], baseline: Run | None = None, *, shareable: bool = False
    ) -> None:
        first = runs[0]
        if other := next((r for r in runs if r.info.items_sha256 != first.info.items_sha256), None):
            raise InputError(
                f"{first.path} and {other.path} have different item lists, "
                "so they cannot be compared."
            )
        self.origin, self.shareable = first.info.origin, shareable
        self.runs = _named(runs, shareable=shareable)
        self.baseline = baseline and self.name_of(baseline)
        of_run = {name: outcomes(run.records, run.info.judge) for name, run in self.runs.items()}
        self._observed = {
            figure: {name: own[figure] for name, own in of_run.items() if figure in own}
            for figure in HEADLINE
        }
        tried = {
            (figure, a, b): paired(observed[a], observed[b])
            for figure, observed in self._observed.items()
            for a, b in self._pairs(list(observed))
        }
        results = {key: result for key, result in tried.items() if result}
        adjusted = holm({key: result.p for key, result in results.items()})
        self.tests = [PairTest(*key, result, adjusted[key]) for key, result in results.items()]

    def _pairs(self, names: list[str]) -> list[tuple[str, str]]:
        if self.baseline is None:
            return list(combinations(names, 2))
        others = [name for name in names if name != self.baseline]
        return [(name, self.baseline) for name in others] if self.baseline in names else []

    def name_of(self, run: Run) -> str:
        return next(name for name, own in self.runs.items() if own is run)

    def tests_of(self, name: str) -> list[PairTest]:
        return [test.seen_from(name) for test in self.tests if name in (test.first, test.second)]

    def shown(self, info: RunInfo) -> RunInfo:
        """A run's settings with no path, since the tables are shared even where the page is not."""
        if self.shareable:
            return shareable_info(info)
        public = {"judge": short_name(info.judge), "decoding": shareable_decoding(info.decoding)}
        return info.model_copy(update=public)

    def obstacle(self, figure: str, *names: str) -> str | None:
        """Why these runs, by default all that have the figure, cannot be ranked on it."""
        infos = [self.runs[name].info for name in names or self._observed[figure]]
        return comparable.obstacle(infos, judged=HEADLINE[figure].judged)

    def best(self, figure: str) -> str | None:
        """The run that is significantly ahead of every other, if there is one."""
        scores = {name: self.runs[name].summary.headline[figure] for name in self._observed[figure]}
        if not scores or self.obstacle(figure):
            return None
        top = max(scores, key=lambda name: scores[name].value or 0)
        leads = [test.lead for test in self.tests if test.figure == figure and test.winner]
        return top if standings(scores, leads)[top].leads_all else None

    @cached_property
    def ranks(self) -> dict[str, dict[str, int]]:
        """The ranks by score alone, by figure and then by run."""
        return {
            figure: ranked
            for figure, observed in self._observed.items()
            if len(observed) > 1
            and not self.obstacle(figure)
            and (ranked := ranks_by_value(observed))
        }

    def remarks(self, name: str) -> list[str]:
        """The short remarks that must stand beside the run's name."""
        return self._remarks[name]

    @cached_property
    def _remarks(self) -> dict[str, list[str]]:
        return {name: self._remarks_of(name) for name in self.runs}

    def _remarks_of(self, name: str) -> list[str]:
        run, infos = self.runs[name], [run.info for run in self.runs.values()]
        info, judges = self.shown(run.info), {each.judge for each in infos} - {NONE}
        found = [
            name == self.baseline and "baseline",
            run.summary.partial and "partial",
            info.ablation not in (None, "unknown") and f"ablation {info.ablation}",
            info.mode_in_words,
            len({each.protocol for each in infos}) > 1 and f"protocol {info.protocol}",
            len({each.image_cap for each in infos}) > 1 and f"image cap {info.image_cap}",
            len({each.system_prompt_sha256 for each in infos}) > 1
            and f"system prompt {info.system_prompt_sha256[:8]}",
            len({each.show_columns for each in infos}) > 1
            and f"also shown {' and '.join(info.show_columns) or 'no column'}",
            *decoding_labels(info.decoding, (shareable_decoding(each.decoding) for each in infos)),
            *who_answered(run.info),
            (len(judges) > 1 or info.judge == KEYWORDS) and f"judge {info.judge}",
            info.judge_failed and "judge failed its trial",
        ]
        return that_apply(found)

    def remarks_on(self, *names: str) -> str:
        """Several runs' remarks as one cell, for a row that is about them all."""
        own = {name: [r for r in self.remarks(name) if r != "baseline"] for name in names}
        return "; ".join(
            f"{name}: {', '.join(remarks)}" for name, remarks in own.items() if remarks
        )

    @property
    def setting(self) -> str:
        """What the runs were made with, for a caption."""
        infos = [self.shown(run.info) for run in self.runs.values()]
        titles = {"protocol": "Protocol", "image_cap": "image cap", "judge": "judge"}
        values = {f: dict.fromkeys(str(getattr(info, f)) for info in infos) for f in titles}
        return ", ".join(f"{titles[f]} {' or '.join(values[f])}" for f in titles) + "."

    @property
    def method(self) -> str:
        family = f"against {self.baseline}" if self.baseline else "of these runs"
        return (
            "The test is the exact paired sign-flip test over patients, at 5%, with Holm's "
            f"correction over all {len(self.tests):,} tests {family}."
        )

    def _setting_notes(self) -> list[str]:
        (first_name, first), *others = self.runs.items()
        notes = []
        for name, run in others:
            changes = self.shown(first.info).differences(self.shown(run.info), _SETTINGS)
            if first.info.model_args != run.info.model_args:
                changes.append("model_args")  # their values can be local paths
            if changes:
                notes.append(f"{first_name} and {name} differ in {', '.join(changes)}.")
        return notes

    @cached_property
    def caveats(self) -> list[str]:
        """The runs' caveats. One that does not hold for all names those for which it does."""
        holders = defaultdict(list)
        for name, run in self.runs.items():
            for caveat in caveats(run.info, run.summary):
                holders[caveat].append(name)
        own = [
            caveat if len(names) == len(self.runs) else f"{', '.join(names)}: {caveat}"
            for caveat, names in holders.items()
        ]
        return [*own, *self._pending_notes()]

    def _pending_notes(self) -> Iterator[str]:
        for name, run in self.runs.items():
            headline = run.summary.headline
            if waiting := [
                a.title for f, a in HEADLINE.items() if f in headline and headline[f].pending
            ]:
                yield (
                    f"{name} is pending on {'; '.join(waiting)}. Its pairs are not tested there, "
                    "so no run is marked as best."
                )

    @cached_property
    def notes(self) -> list[str]:
        notes = [*self._setting_notes(), *self.caveats]
        unranked = [
            f"{HEADLINE[figure].title} ({obstacle})"
            for figure, observed in self._observed.items()
            if len(observed) > 1 and (obstacle := self.obstacle(figure))
        ]
        if unranked:
            notes.append(f"Not ranked, and no best is marked: {'; '.join(unranked)}.")
        return [*notes, *self._board_notes()]

    def _board_notes(self) -> list[str]:
        """A note on leads that a board would count, since it corrects over fewer tests."""
        leads = []
        for figure, axis in HEADLINE.items():
            tests = [test for test in self.tests if test.figure == figure]
            on_a_board = significant({test.lead: test.result.p for test in tests})
            leads += [
                f"{test.lead[0]} on {axis.title}"
                for test in tests
                if test.lead in on_a_board
                and not test.winner
                and not self.obstacle(figure, *test.lead)
            ]
        if not leads or self.baseline:
            return []
        return [
            "A leaderboard of these runs corrects within each figure, and so would count leads "
            f"that are not significant here: {some(dict.fromkeys(leads), 6, '; ')}."
        ]
