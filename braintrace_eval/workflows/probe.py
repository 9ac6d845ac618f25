"""`braintrace agreement probe`: test a judge on answers whose right verdict is known."""

from braintrace_eval.analysis.figures import figure, outcome
from braintrace_eval.analysis.results import Figure, Result
from braintrace_eval.errors import InputError
from braintrace_eval.items import load_items
from braintrace_eval.scoring import Answer, make_judge, require_complete, score
from braintrace_eval.scoring.judges import NONE
from braintrace_eval.scoring.probes import PROBES, probe_answers
from braintrace_eval.settings import Settings


class ProbeResult(Result):
    should_pass: bool
    judged_rightly: Figure | None  # None if the probe applies to no reference
    misjudged: list[str]


class ProbedJudge(Result):
    judge: str
    probes: dict[str, ProbeResult]


def probe(settings: Settings, size: int) -> ProbedJudge:
    """For each probe, the share of up to `size` answers on which the judge is right."""
    judge = make_judge(settings)
    references = [r for r in load_items(settings.items).references if r.rubric]
    if judge.name == NONE or not references:
        raise InputError("A probe needs a judge, and an item list with open items.")
    results = {}
    for name, (should_pass, _) in PROBES.items():
        cases = probe_answers(name, references, size, settings.seed)
        records = score([r for r, _ in cases], {r.id: Answer(text) for r, text in cases}, judge)
        require_complete(records, judge.name, "Verdicts so far are cached: run it again.")
        rightly = [outcome(record, record.passed == should_pass) for record in records]
        results[name] = ProbeResult(
            should_pass=should_pass,
            judged_rightly=figure(rightly) if records else None,
            misjudged=[record.id for record in records if record.passed != should_pass],
        )
    return ProbedJudge(judge=judge.name, probes=results)
