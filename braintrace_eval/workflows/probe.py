"""`braintrace agreement probe` tests a judge on answers whose correct verdict is known."""

from braintrace_eval.analysis.probing import ProbedJudge, probed
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import InputError
from braintrace_eval.scoring import Answer, make_judge, require_complete, score
from braintrace_eval.scoring.judge.backends import with_allowed_judge
from braintrace_eval.scoring.judge.base import NONE
from braintrace_eval.scoring.judge.trial import PROBE_SIZE, PROBES, probe_answers


def probe(settings: Settings, size: int | None) -> ProbedJudge:
    """Measure how often a judge gives the correct verdict, on up to `size` answers per probe."""
    items = open_items(settings)
    references = [r for r in items.references if r.rubric]
    is_released = items.origin == "released"
    judge = make_judge(with_allowed_judge(settings, references, is_released=is_released))
    if judge.name == NONE or not references:
        raise InputError("A probe needs a judge, and an item list with open-ended items.")
    results = {}
    for name in PROBES:
        cases = probe_answers(name, references, size or PROBE_SIZE, settings.seed)
        results[name] = score([r for r, _ in cases], {r.id: Answer(a) for r, a in cases}, judge)
        require_complete(results[name], judge.name, "Verdicts so far are cached: run it again.")
    return probed(judge.name, results)
