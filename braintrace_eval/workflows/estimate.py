"""A dry run estimates what a plan's jobs would send and cost, from file names alone."""

import os
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from braintrace_eval.core.progress import each_warning_once, log
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.ablations import ablated
from braintrace_eval.items import ItemList
from braintrace_eval.models import Endpoint, Role, Usage
from braintrace_eval.models.budget import Pricing, price_modifiers_in
from braintrace_eval.models.tokens import (
    CHARACTERS_PER_TOKEN,
    MAX_IMAGE_TOKENS,
    SERVER_OVERHEAD_TOKENS,
    USUAL_IMAGE_TOKENS,
    known_image_tokens,
)
from braintrace_eval.runner.modes import Mode, RequestSize, by_item, open_mode
from braintrace_eval.runner.resuming import EarlierReplies
from braintrace_eval.runner.session import Session, Work
from braintrace_eval.runs import RunFolder
from braintrace_eval.scoring.judge.backends import UnnamedJudgeError, served_judge
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE
from braintrace_eval.scoring.judge.prompt import JudgePrompt, material
from braintrace_eval.workflows.plan import Job, Stage

NO_FOLDER = RunFolder(os.devnull)  # an empty folder, so every request counts as still to be sent

# These are guesses at the tokens in a multiple-choice reply (a letter and a phrase), an open-ended
# reply (five sentences), a verdict and a call of the viewer.
CLOSED_REPLY, OPEN_REPLY, VERDICT, CALL = 20, 200, 400, 50
_TOKENS = ("input_tokens", "cache_write_tokens", "output_tokens")
_COUNTS = (
    "requests", "requests_at_most", "already_answered", "moved", "no_evidence", "images",
    "judge_requests",
)  # fmt: skip


@dataclass(frozen=True)
class Estimate:
    """This holds the expected and worst-case numbers of requests and tokens for some jobs."""

    requests: int
    requests_at_most: int
    mode: Mode
    already_answered: int
    moved: int  # requests whose scan files have moved; they are not sent if the pixels are the same
    no_evidence: int
    images: int
    model: Usage
    model_at_most: Usage  # if every reply runs to `max_tokens`, as a reasoning model's can
    reserved: Usage  # the reservation for all the model's requests at once, as batch jobs need
    judge_requests: int
    judge: Usage
    caches_in_batches: bool  # the model's provider does so by itself; we never request it
    tokens_per_image: int
    image_tokens_are_guessed: bool
    prices: dict[Role, Pricing]
    price_modifiers: dict[str, str]  # of the model's requests, such as a service tier
    example: tuple[str, Presentation] | None

    def cost(self, usage: Usage, requests: int, *, in_batches: bool) -> float | None:
        """Return the cost in dollars of this usage over so many requests, or None without a price.

        The mean request is priced, because a provider charges more per token for a very long
        request.
        """
        if not (prices := self.prices.get(usage.role)):
            return None
        total = usage.model_copy(update={"batch": in_batches})
        if usage.role == "model":
            total.price_modifiers = self.price_modifiers
        if in_batches and usage.role == "model" and not self.caches_in_batches:
            total.cache_write_tokens = 0
        count = max(requests, 1)
        mean = total.model_copy(update={name: getattr(total, name) // count for name in _TOKENS})
        rest = total.model_copy(update={name: getattr(total, name) % count for name in _TOKENS})
        return count * prices.of(mean) + prices.of(rest)

    def __add__(self, other: "Estimate") -> "Estimate":
        """Return the sum of two estimates, which the caller ensures have one model and judge."""
        sums = {name: getattr(self, name) + getattr(other, name) for name in _COUNTS}
        for name in ("model", "model_at_most", "reserved", "judge"):
            both = getattr(self, name), getattr(other, name)
            tokens = {kind: sum(getattr(usage, kind) for usage in both) for kind in _TOKENS}
            sums[name] = both[0].model_copy(update=tokens)
        return replace(self, **sums, example=self.example or other.example)


def _usual_reply(size: RequestSize, closed: Container[str]) -> int:
    """Return a guess at the length in tokens of the reply to a request.

    `closed` has the ids of the multiple-choice instances.
    """
    if not size.is_answer:
        return CALL
    return CLOSED_REPLY if size.instance_id in closed else OPEN_REPLY


def _input_tokens(request_sizes: Sequence[RequestSize], per_image: int, per_reply: int) -> int:
    words = sum(size.characters for size in request_sizes) // CHARACTERS_PER_TOKEN
    return words + sum(
        size.images * per_image + size.earlier_replies * per_reply for size in request_sizes
    )


def _first_with_shared_images(sent: Mapping[str, Presentation]) -> set[str]:
    """Return the id of the first instance in each group of two or more that share their images."""
    alike = defaultdict(list)
    for id_, shown in sent.items():
        alike[tuple(shown.images)].append(id_)
    return {ids[0] for images, ids in alike.items() if images and len(ids) > 1}


def _caches_automatically(endpoint: Endpoint | None) -> bool:
    """Return whether a server caches prompts without being asked to."""
    return bool(endpoint and not endpoint.provider.caches_on_request)


def _session(folder: RunFolder, work: Work) -> Session:
    """Return a dry run's session on a run folder, without locking the folder.

    If the real run would need a judge to be named, warn and continue without a judge.
    """
    try:
        return Session(folder, work)
    except UnnamedJudgeError as refusal:
        log.warning("%s", refusal)
        return Session(folder, replace(work, config=work.config.replace(judge=NONE)))


def _estimate_job(job: Job, items: ItemList | None) -> Estimate:
    selection = job.selection(items)
    session = _session(job.folder, Work.asking(selection, job.config))
    evidence, config = selection.evidence, session.config
    has_open_items = any(instance.reference.rubric for instance in selection.instances)
    judges = has_open_items and config.judge not in (KEYWORDS, NONE)
    session.check_servers(with_judge=judges)
    questions = evidence.obtainable(selection.questions)
    plans = evidence.plan_available(questions)
    shown = {
        question.id: evidence.present(question, plans[question.id], stack=False)
        for question in evidence.without_damaged(
            questions, evidence.damage_by_item(questions, plans, [])
        )
    }
    sendable = {id_: each for id_, each in shown.items() if not each.plan.no_evidence}
    earlier = EarlierReplies(session)
    sent = {id_: each for id_, each in sendable.items() if not earlier.is_cached(id_, each)}
    moved = sum(earlier.needs_pixels(id_, each) for id_, each in sent.items())
    references = [i.reference for i in selection.instances if i.reference.id in sent]
    mode, asked = open_mode(evidence, config), by_item(questions, sendable)
    usual, largest = (
        [
            size
            for steps in asked
            for size in mode.request_sizes(steps, at_most=at_most)
            if size.instance_id in sent
        ]
        for at_most in (False, True)
    )
    known = known_image_tokens(config)
    per_image = USUAL_IMAGE_TOKENS if known is None else known
    closed, longest = {r.id for r in references if r.closed}, config.max_tokens
    earlier_reply_tokens = CALL if mode.calls_a_tool else OPEN_REPLY
    written = sum(min(longest, _usual_reply(size, closed)) for size in usual)
    given, most = (
        _input_tokens(usual, per_image, min(longest, earlier_reply_tokens)),
        _input_tokens(largest, per_image, longest),
    )
    at_worst = MAX_IMAGE_TOKENS if known is None else known
    reserved = sum(
        size.characters + size.images * at_worst + SERVER_OVERHEAD_TOKENS for size in largest
    )
    cached, caches_automatically = given, _caches_automatically(Endpoint.of(config))
    if not (caches_automatically or mode.takes_turns):
        first = _first_with_shared_images(sent)
        cached = _input_tokens([size for size in usual if size.instance_id in first], per_image, 0)

    judged = [r for r in references if not r.closed] if judges else []
    prompt = JudgePrompt(config.judge_prompt)
    audit_text = sum(len(m.text) for r in judged for m in prompt.messages(material(r, "")))
    to_judge = audit_text // CHARACTERS_PER_TOKEN + len(judged) * OPEN_REPLY
    served = served_judge(config)
    return Estimate(
        requests=len(usual),
        requests_at_most=len(largest),
        already_answered=len(sendable) - len(sent),
        moved=moved,
        no_evidence=len(shown) - len(sendable),
        images=sum(size.images for size in usual),
        model=Usage(
            role="model",
            input_tokens=given,
            cache_write_tokens=cached,
            output_tokens=written,
        ),
        model_at_most=Usage(
            role="model",
            input_tokens=most,
            cache_write_tokens=most,
            output_tokens=len(largest) * longest,
        ),
        reserved=Usage(
            role="model",
            input_tokens=reserved,
            cache_write_tokens=reserved,
            output_tokens=len(largest) * longest,
        ),
        mode=mode,
        judge_requests=len(judged),
        judge=Usage(
            role="judge",
            input_tokens=to_judge,
            cache_write_tokens=to_judge
            * _caches_automatically(served.endpoint if served else None),
            output_tokens=len(judged) * VERDICT,
        ),
        caches_in_batches=caches_automatically,
        tokens_per_image=per_image,
        image_tokens_are_guessed=known is None,
        prices=session.prices,
        price_modifiers=session.budget.surcharged["model"] | price_modifiers_in(config.request),
        example=next(iter(sent.items()), None),
    )


@each_warning_once()
def estimate(jobs: Sequence[Job], items: ItemList | None = None) -> Estimate:
    """Estimate the total requests and tokens that these jobs still need, without sending any.

    The caller ensures that the jobs have the same model and judge.
    """
    first, *others = (_estimate_job(job, items) for job in jobs)
    return sum(others, first)


class CostLine(NamedTuple):
    """This is one line of a study file's cost estimate. A cost is None if no price is known."""

    title: str
    requests: int
    cost: float | None
    cost_at_most: float | None  # if every reply reaches the token limit


def _with_expected_scope(stage: Stage, run_selection: Selection) -> Iterator[Job]:
    """Yield the jobs of a later stage, with the scope they have if the run answers its selection.

    A job is skipped if no item fits its ablation or twin, or if its judge has already finished.
    """
    closed = [each for each in run_selection.instances if each.reference.closed]
    for job in stage.jobs:
        if stage.kind != "judge":
            taken = ablated(closed, job.config.ablation, run_selection.items.instances, 0).taken
            if ids := tuple(dict.fromkeys(each.question.item_id for each in taken)):
                yield job.replace(item_ids=ids)
        elif not job.folder.is_scored():
            everything = frozenset(question.id for question in run_selection.questions)
            yield Job(job.config.replace(instance_ids=everything, batch=False), NO_FOLDER)


def estimate_stages(stages: Sequence[Stage], items: ItemList) -> Iterator[CostLine]:
    """Yield the remaining requests and cost of each stage in one model's plan.

    A stage gives one line for the model and one for the judge, where these apply.
    """
    run_selection = stages[0].jobs[0].selection(items)
    for stage in stages:
        jobs = (
            stage.jobs if stage.kind == "run" else list(_with_expected_scope(stage, run_selection))
        )
        if not jobs:
            continue
        found, in_batches = estimate(jobs, items), jobs[0].config.batch
        if stage.kind != "judge":
            usual = found.cost(found.model, found.requests, in_batches=in_batches)
            most = found.cost(found.model_at_most, found.requests_at_most, in_batches=in_batches)
            title = "twins, at most" if stage.kind == "twins" else stage.title
            yield CostLine(title, found.requests, usual, most)
        if found.judge_requests:
            cost = found.cost(found.judge, found.judge_requests, in_batches=in_batches)
            title = stage.title if stage.kind == "judge" else "judge"
            yield CostLine(title, found.judge_requests, cost, cost)
