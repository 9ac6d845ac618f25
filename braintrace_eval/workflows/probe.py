"""`braintrace agreement probe`: test a judge on answers whose right verdict is known."""

from braintrace_eval.analysis.figures import figure, outcome
from braintrace_eval.analysis.results import Figure, Result
from braintrace_eval.errors import InputError
from braintrace_eval.items import load_items, shuffled
from braintrace_eval.scoring import Answer, make_judge, require_complete, score
from braintrace_eval.scoring.judges import NONE
from braintrace_eval.scoring.probes import PROBES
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
    references = {r.id: r for _, r, _ in load_items(settings.items).instances if r.rubric}
    if judge.name == NONE or not references:
        raise InputError("A probe needs a judge, and an item list with open items.")
    order, results = shuffled(references, settings.seed), {}
    for name, (should_pass, spoil) in PROBES.items():
        texts = ((id_, spoil(r.reference_answer)) for id_ in order if (r := references[id_].rubric))
        answers = dict([(id_, Answer(text)) for id_, text in texts if text][:size])
        records = score([references[id_] for id_ in answers], answers, judge)
        require_complete(records, judge.name, "Verdicts so far are cached: run it again.")
        rightly = [outcome(record, record.passed == should_pass) for record in records]
        results[name] = ProbeResult(
            should_pass=should_pass,
            judged_rightly=figure(rightly) if records else None,
            misjudged=[record.id for record in records if record.passed != should_pass],
        )
    return ProbedJudge(judge=judge.name, probes=results)
