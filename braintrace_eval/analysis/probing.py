"""This module scores a judge on probes, which are answers whose correct verdict is known."""

from collections.abc import Mapping, Sequence

from braintrace_eval.analysis.figures import figure, outcome
from braintrace_eval.analysis.results import MetricValue, Result
from braintrace_eval.scoring import Record
from braintrace_eval.scoring.judge.trial import PROBES


class ProbeResult(Result):
    """This records how often a judge gave the correct verdict on one kind of probe."""

    should_pass: bool
    judged_rightly: MetricValue | None  # None if the probe applies to no reference
    misjudged: list[str]


class ProbedJudge(Result):
    """This holds a judge's results on every kind of probe."""

    judge: str
    probes: dict[str, ProbeResult]

    @property
    def pending(self) -> int:
        return sum(p.judged_rightly.pending for p in self.probes.values() if p.judged_rightly)

    @property
    def done_badly(self) -> list[str]:
        """Name the probes that this judge has failed, however its pending verdicts turn out."""
        return [
            name
            for name, result in self.probes.items()
            if (rightly := result.judged_rightly)
            and 1 - len(result.misjudged) / rightly.n < PROBES[name].least_share
        ]


def _result(should_pass: bool, records: Sequence[Record]) -> ProbeResult:
    rightly = [outcome(r, None if r.passed is None else r.passed == should_pass) for r in records]
    return ProbeResult(
        should_pass=should_pass,
        judged_rightly=figure(rightly) if records else None,
        misjudged=[record.id for record in records if record.passed is (not should_pass)],
    )


def probed(judge: str, records_by_probe: Mapping[str, Sequence[Record]]) -> ProbedJudge:
    """Score a judge on each kind of probe, given the records of its verdicts."""
    results = {n: _result(PROBES[n].should_pass, own) for n, own in records_by_probe.items()}
    return ProbedJudge(judge=judge, probes=results)
