"""An account may have only so many tokens queued in batch jobs."""

import pytest

from braintrace_eval.models.batch import manager, model
from braintrace_eval.models.providers.openai_api import OpenAIBatches
from tests.support.chat_server import failure, images_of, prompt_of
from tests.support.data import closed, summary

JOBS, IN_A_JOB = 44, 2


class Queue:
    """Refuses a job as OpenAI does, after it has been made. It may count unlike us."""

    def __init__(self, provider, jobs_of_room, scale=1, states_its_limit=True):
        self._provider, self._jobs_of_room, self._scale = provider, jobs_of_room, scale
        self._states_its_limit = states_its_limit
        self.limit, self.of_others, self.most_at_once = None, 0, 0
        provider.after, provider.looks_before_ending = self._admit, 2

    def _tokens(self, job):
        lines = job.lines.values()
        own = sum(len(prompt_of(body)) // 4 + 100 + 300 * len(images_of(body)) for body in lines)
        return int(self._scale * own)

    def _admit(self, step):
        if step != "create":
            return
        *others, new = self._provider.jobs.values()
        queued = [job for job in others if job.replies is None]
        self.limit = self.limit or int(self._jobs_of_room * self._tokens(new))
        if self.of_others + sum(map(self._tokens, [*queued, new])) <= self.limit:
            self.most_at_once = max(self.most_at_once, len(queued) + 1)
            return
        stated = f" Limit: {self.limit:,} enqueued tokens." * self._states_its_limit
        said = {"code": "token_limit_exceeded", "message": f"Enqueued token limit reached.{stated}"}
        new.ending, new.replies, new.fields["errors"] = "failed", {}, {"data": [said]}


@pytest.fixture
def batch(world, provider, braintrace, monkeypatch):
    world.fill([closed(f"c{n}") for n in range(JOBS * IN_A_JOB)])
    monkeypatch.setattr(manager, "_PAUSE", 0)
    monkeypatch.setattr(model, "_FIRST_PAUSE", 0.001)
    layout = OpenAIBatches.layout._replace(max_requests=IN_A_JOB)
    monkeypatch.setattr(OpenAIBatches, "layout", layout)
    run = ["run", *provider.as_model_and_judge, "--batch", "--no-report", "--out", "run"]
    return lambda *more, expect=0: braintrace(*run, *more, expect=expect)


def is_done_once(world, provider):
    answered = sum(len(job.replies) for job in provider.jobs.values())
    scored = summary(world.root / "run")["counts"]["scored"]
    return answered == scored == JOBS * IN_A_JOB and provider.holds_nothing


@pytest.mark.parametrize(("scale", "is_stated"), [(1, True), (1, False), (0.2, True), (5, True)])
def test_with_a_quota_of_two_jobs_few_uploads_are_wasted(world, provider, batch, scale, is_stated):
    queue = Queue(provider, 2.2, scale, is_stated)
    assert "refused a batch job" in batch()
    assert len(provider.sizes) <= JOBS + 2 and queue.most_at_once == 2
    assert is_done_once(world, provider)


@pytest.mark.slow
def test_runs_that_do_not_wait_print_the_refusal_and_submit_as_the_queue_empties(
    world, provider, batch
):
    Queue(provider, 2.2)
    assert "Enqueued token limit reached" in batch("--no-wait", expect=3)
    for _ in range(JOBS // 2 - 1):
        provider.end_jobs()
        assert "refused" not in batch("--no-wait", expect=3)
    provider.end_jobs()
    batch("--no-wait")
    assert len(provider.sizes) == JOBS + 1 and is_done_once(world, provider)


@pytest.mark.parametrize(("scale", "is_stated"), [(1, True), (1, False), (3, True)])
def test_jobs_shrink_to_fit_a_quota_that_is_smaller_than_one_job(
    world, provider, batch, monkeypatch, scale, is_stated
):
    monkeypatch.setattr(OpenAIBatches, "layout", OpenAIBatches.layout._replace(max_requests=999))
    Queue(provider, 0.2, scale, is_stated)
    batch()
    assert sum(job.ending == "failed" for job in provider.jobs.values()) <= 3
    assert len(provider.jobs) <= 13 and is_done_once(world, provider)


def test_a_queue_full_of_other_jobs_stops_the_run_until_they_end(world, provider, batch):
    queue = Queue(provider, 5)
    queue.of_others = 10**9
    assert "the account's other jobs" in batch(expect=3) and len(provider.jobs) <= 3
    queue.of_others = 0
    batch()
    assert is_done_once(world, provider)


def test_a_refusal_at_job_creation_also_reveals_the_quota(world, provider, batch):
    def refuse_a_third(step):
        is_full = sum(job.replies is None for job in provider.jobs.values()) == 2
        return step == "create" and is_full and failure(400, "token_limit_exceeded")

    provider.before = refuse_a_third
    batch()
    assert len(provider.sizes) == JOBS + 1 and is_done_once(world, provider)
