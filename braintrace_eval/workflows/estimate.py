"""`braintrace run --dry-run`: what a run would send, from file names alone."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.models import Role, Usage
from braintrace_eval.models.budget import Pricing
from braintrace_eval.models.tokens import (
    CHARACTERS_PER_TOKEN,
    USUAL_IMAGE_TOKENS,
    family_image_tokens,
)
from braintrace_eval.progress import log
from braintrace_eval.runner.choosing import open_mode
from braintrace_eval.runner.modes import Load
from braintrace_eval.runner.paying import before_asking, prices_of_run
from braintrace_eval.runner.rendering import by_item
from braintrace_eval.runner.resuming import EarlierReplies
from braintrace_eval.runs import RunFolder, RunInfo
from braintrace_eval.scoring import make_judge
from braintrace_eval.scoring.judge.backends import with_allowed_judge
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE
from braintrace_eval.scoring.judge.prompt import JudgePrompt, material
from braintrace_eval.settings import Settings
from braintrace_eval.workflows.run import Order

# Guesses at a reply's length in tokens: a letter and a phrase, five sentences, a verdict, a call.
CLOSED_REPLY, OPEN_REPLY, VERDICT, CALL = 20, 200, 400, 50


@dataclass(frozen=True)
class Estimate:
    requests: int
    requests_at_most: int
    mode: str
    already_answered: int
    moved: int  # of the requests, those that are not sent if their pixels prove the same
    no_evidence: int
    images: int
    model: Usage
    model_at_most: Usage  # if every reply runs to `max_tokens`, as a reasoning model's can
    judge_requests: int
    judge: Usage
    tokens_per_image: int
    image_tokens_are_guessed: bool
    prices: dict[Role, Pricing]
    example: tuple[str, Presentation] | None


def _usual_reply(load: Load, closed: Container[str]) -> int:
    if not load.is_answer:
        return CALL
    return CLOSED_REPLY if load.instance_id in closed else OPEN_REPLY


def _input_tokens(loads: Sequence[Load], per_image: int, per_reply: int) -> int:
    words = sum(load.characters for load in loads) // CHARACTERS_PER_TOKEN
    return words + sum(load.images * per_image + load.earlier_replies * per_reply for load in loads)


def _with_judge_to_price(settings: Settings, selection: Selection) -> Settings:
    """A dry run sends nothing, so it only says what the run itself would refuse."""
    references = [instance.reference for instance in selection.instances]
    try:
        return with_allowed_judge(
            settings, references, is_released=selection.items.origin == "released"
        )
    except InputError as refusal:
        log.warning("%s", refusal)
        return settings.model_copy(update={"judge": NONE})


def estimate(order: Order, folder: RunFolder | None, image_tokens: int | None) -> Estimate:
    settings, options, selection = order.settings, order.options, order.selection(folder)
    if folder:
        settings, options = folder.with_its_judge(settings), folder.with_its_options(options)
    settings = _with_judge_to_price(settings, selection)
    evidence, prices = selection.evidence, prices_of_run(options, settings)
    judges = settings.judge not in (KEYWORDS, NONE) and any(
        i.reference.rubric for i in selection.instances
    )
    before_asking(options, settings, prices, judges=judges)
    if folder and folder.exists():
        info = RunInfo.of(
            selection.condition, selection.items, settings, make_judge(settings), options
        )
        folder.admit(info, [question.id for question in selection.questions], folder.records())
    questions = evidence.obtainable(selection.questions)
    plans = evidence.plan_available(questions)
    shown = {
        question.id: evidence.present(question, plans[question.id], stack=False)
        for question in evidence.without_damaged(
            questions, evidence.damage_by_item(questions, plans, [])
        )
    }
    sendable = {id_: each for id_, each in shown.items() if not each.plan.no_evidence}
    sent, moved = sendable, 0
    if folder:
        earlier = EarlierReplies(folder, options)
        sent = {id_: each for id_, each in sendable.items() if not earlier.stand_unread(id_, each)}
        moved = sum(earlier.need_pixels(id_, each) for id_, each in sent.items())
    references = [i.reference for i in selection.instances if i.reference.id in sent]
    mode, items = open_mode(evidence, options, {}), by_item(questions, sendable)
    usual, largest = (
        [
            load
            for steps in items
            for load in mode.loads(steps, at_most=at_most)
            if load.instance_id in sent
        ]
        for at_most in (False, True)
    )
    known = family_image_tokens(options.model) if image_tokens is None else image_tokens
    per_image = USUAL_IMAGE_TOKENS if known is None else known
    closed, longest = {r.id for r in references if r.closed}, options.max_tokens
    of_earlier = CALL if settings.mode == "viewer" else OPEN_REPLY
    written = sum(min(longest, _usual_reply(load, closed)) for load in usual)

    judged = [r for r in references if not r.closed] if judges else []
    prompt = JudgePrompt(settings.judge_prompt)
    audit_text = sum(len(m.text) for r in judged for m in prompt.messages(material(r, "")))
    return Estimate(
        requests=len(usual),
        requests_at_most=len(largest),
        already_answered=len(sendable) - len(sent),
        moved=moved,
        no_evidence=len(shown) - len(sendable),
        images=sum(load.images for load in usual),
        model=Usage(
            role="model",
            input_tokens=_input_tokens(usual, per_image, min(longest, of_earlier)),
            output_tokens=written,
        ),
        model_at_most=Usage(
            role="model",
            input_tokens=_input_tokens(largest, per_image, longest),
            output_tokens=len(largest) * longest,
        ),
        mode=settings.mode,
        judge_requests=len(judged),
        judge=Usage(
            role="judge",
            input_tokens=audit_text // CHARACTERS_PER_TOKEN + len(judged) * OPEN_REPLY,
            output_tokens=len(judged) * VERDICT,
        ),
        tokens_per_image=per_image,
        image_tokens_are_guessed=known is None,
        prices=prices,
        example=next(iter(sent.items()), None),
    )
