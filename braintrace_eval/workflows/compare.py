"""`braintrace compare`: paired differences and ranks, as tables."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from braintrace_eval.analysis.comparison import holm, paired, rank_correlation, ranks_by_value
from braintrace_eval.analysis.figures import HEADLINE, Outcome, outcomes
from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Condition
from braintrace_eval.report.caveats import caveats
from braintrace_eval.report.formats import Cell, Table, without_path
from braintrace_eval.runs import Run
from braintrace_eval.runs.info import DECIDES_VERDICTS
from braintrace_eval.scoring.judges import KEYWORDS

Observed = Mapping[str, Mapping[str, Sequence[Outcome]]]  # by figure, then by run

TABLES = ("differences", "ranks", "rank-agreement")

_SETTINGS = (
    *Condition.model_fields,
    "backend",
    "model_args",
    "volumes",
    "decoding",
    *DECIDES_VERDICTS,
    "scorer_version",
    "settle_pending",
)


def _named(runs: Sequence[Run]) -> dict[str, Run]:
    models = [without_path(run.info.model) for run in runs]
    folders = [run.path.resolve().name for run in runs]
    for names in (models, folders):
        if len(set(names)) == len(runs) and "unknown" not in names:
            return dict(zip(names, runs, strict=True))
    return {
        f"{number}: {name}": run
        for number, (name, run) in enumerate(zip(folders, runs, strict=True), 1)
    }


def _differences(observed: Observed) -> Table:
    tests = {
        (name, a, b): test
        for name, of_run in observed.items()
        for a, b in combinations(of_run, 2)
        if (test := paired(of_run[a], of_run[b]))
    }
    if not tests:
        raise InputError("These runs share no figure with finished instances in common.")
    adjusted = holm({key: test.p for key, test in tests.items()})
    return Table(
        "differences",
        "Paired differences on shared instances, A less B, with 95% intervals over patients",
        [
            "figure",
            "A",
            "B",
            "n",
            "score A (%)",
            "score B (%)",
            "difference",
            "low",
            "high",
            "p",
            "p (Holm)",
        ],
        [
            [*key, t.n, t.first, t.second, t.difference, *t.ci95, t.p, adjusted[key]]
            for key, t in tests.items()
        ],
        plain=("p", "p (Holm)"),
    )


def _rankings(observed: Observed, names: Sequence[str]) -> list[Table]:
    ranks = {
        name: ranked
        for name, of_run in observed.items()
        if len(of_run) > 1 and (ranked := ranks_by_value(of_run))
    }
    rows: list[list[Cell]] = []
    for run in names:
        own = [ranked[run] for ranked in ranks.values() if run in ranked]
        rows.append(
            [
                run,
                *(ranked.get(run) for ranked in ranks.values()),
                max(own) - min(own) if own else None,
            ]
        )
    pairs = [[a, b, rank_correlation(ranks[a], ranks[b])] for a, b in combinations(ranks, 2)]
    return [
        Table("ranks", "Rank on each axis", ["run", *ranks, "spread"], rows if ranks else []),
        Table(
            "rank-agreement",
            "How far the axes agree on the ranks",
            ["axis", "other axis", "Kendall tau"],
            pairs,
            ["Kendall tau"],
        ),
    ]


def compare(runs: Sequence[Run]) -> tuple[list[Table], list[str]]:
    """The tables, and the notes that must go with them."""
    if len(runs) < 2:
        raise InputError("Give two or more run folders.")
    named = _named(runs)
    (first_name, first), *others = named.items()
    notes = []
    for name, run in others:
        if run.info.items_sha256 != first.info.items_sha256:
            raise InputError(
                f"{first.path} and {run.path} have different item lists, "
                "so they cannot be compared."
            )
        if changes := first.info.differences(run.info, _SETTINGS):
            notes.append(f"{first_name} and {name} differ in {', '.join(changes)}.")
    notes += dict.fromkeys(note for run in runs for note in caveats(run.info, run.summary))

    of_run = {name: outcomes(run.records, run.info.judge) for name, run in named.items()}
    observed = {
        figure: {name: own[figure] for name, own in of_run.items() if figure in own}
        for figure in HEADLINE
    }

    def rankable(figure: str) -> bool:
        infos = [named[name].info for name in observed[figure]]
        judges = {
            (info.judge, info.judge_prompt_sha256) for info in infos if HEADLINE[figure].judged
        }
        return (
            len({info.protocol for info in infos}) == 1
            and len(judges) <= 1
            and (KEYWORDS, None) not in judges
        )

    if unranked := [
        figure for figure in observed if len(observed[figure]) > 1 and not rankable(figure)
    ]:
        notes.append(
            "Not ranked, as protocols or judges differ, or the judge is keywords: "
            f"{', '.join(unranked)}."
        )
    rankings = _rankings({f: o for f, o in observed.items() if f not in unranked}, list(named))
    return [_differences(observed), *(table for table in rankings if table.rows)], notes
