"""This module makes runs and submissions on any item list, with made-up answers and verdicts."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stand_in_items import sentence

from braintrace_eval.analysis.summary import summarise
from braintrace_eval.items import ItemList, Reference
from braintrace_eval.items.taxonomy import OPTION_LETTERS
from braintrace_eval.leaderboard.boards import OUR_PROMPT_SHA256
from braintrace_eval.leaderboard.format import ModelDetails
from braintrace_eval.leaderboard.submit import submit
from braintrace_eval.runs import Run, RunInfo
from braintrace_eval.scoring import Answer, Audit
from braintrace_eval.scoring.judge.findings import ERROR_TYPES, Findings, decide
from braintrace_eval.scoring.judge.prompt import JudgePrompt, material
from braintrace_eval.scoring.scorer import to_records
from braintrace_eval.storage.files import digest

JUDGE = "stand-in-judge"


def _reply(reference: Reference, is_right: bool, rng: random.Random) -> str:
    if not reference.closed:
        return sentence(rng, 60)
    lettered = zip(OPTION_LETTERS, reference.options, strict=False)
    letter, option = rng.choice(
        [(a, o) for a, o in lettered if (o == reference.gt_value) == is_right]
    )
    forms = [
        letter,
        f"{letter}) {option}",
        f"**{letter}**",
        f"{sentence(rng, 25)} Answer: {letter}",
    ]
    return rng.choices(forms, [10, 10, 1, 1])[0]


def _findings(slots: Sequence[str], passes: bool, rng: random.Random) -> Findings:
    def marked(name: str) -> dict[str, Any]:
        is_met = passes or rng.random() < 0.5
        return {name: is_met, "evidence": sentence(rng, 8), "issue": "" if is_met else "Not said."}

    error = {"type": rng.choice(ERROR_TYPES), "description": sentence(rng, 10)}
    return Findings.model_validate(
        {
            "required_fact_results": [
                {"fact": sentence(rng, 8), **marked("met")} for _ in range(2)
            ],
            "slot_results": [{"slot_name": slot, **marked("criterion_met")} for slot in slots],
            "critical_errors": [] if passes or rng.random() < 0.5 else [error],
            "unsupported_claims": [{"claim": sentence(rng, 8)}] * rng.randrange(2),
            "clinically_acceptable": passes,
            "reasoning": sentence(rng, 40),
        }
    )


def answers_and_audits(
    references: Sequence[Reference], skill: float, seed: int, judge: str = JUDGE
) -> tuple[dict[str, Answer], dict[str, Audit]]:
    """Make up an answer for each instance, and a verdict for each open-ended answer.

    `skill` is the probability that an answer is correct.
    """
    rng, answers, audits, prompt_hash = random.Random(seed), {}, {}, JudgePrompt().sha256
    for reference in references:
        is_right = rng.random() < skill
        answers[reference.id] = Answer(reply := _reply(reference, is_right, rng))
        if rubric := reference.rubric:
            findings = _findings([slot.slot_name for slot in rubric.rubric_slots], is_right, rng)
            audits[reference.id] = Audit(
                judge=judge,
                prompt_hash=prompt_hash,
                subject=digest(material(reference, reply)),
                findings=findings,
                **vars(decide(findings, rubric)),
            )
    return answers, audits


def stand_in_run(items: ItemList, skill: float, seed: int, **settings: Any) -> Run:
    usual = {
        "protocol": "paper",
        "ablation": None,
        "image_cap": 16,
        "system_prompt_sha256": OUR_PROMPT_SHA256,
        "judge": JUDGE,
        "judge_prompt_sha256": JudgePrompt().sha256,
    }
    info = RunInfo(items_sha256=items.sha256, origin=items.origin, **usual | settings)
    answers, audits = answers_and_audits(items.references, skill, seed, info.judge)
    records = to_records(items.references, answers, audits, info.judge, settle=False)
    return Run(Path(), info, records, summarise(records, info.judge))


def write_submission(items: ItemList, board: Path, number: int) -> Run:
    """Write the stand-in submission with this number, and return its run.

    The first submission has the lowest accuracy, and each of the next 49 is a little better.
    """
    details = ModelDetails(
        name=f"Stand-in {number}",
        organisation=f"Lab {number % 7}",
        revision=f"2026-{number % 12 + 1:02}",
        access="api" if number % 3 else "open",
        input="images",
        trained_on_mr_rate="yes" if number % 10 == 4 else "no",
    )
    run = stand_in_run(items, 0.2 + number / 150, number)
    submit(run, details, board / str(number))
    return run
