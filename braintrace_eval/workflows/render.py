"""`braintrace render` fills the image cache: alone, as one shard of many, or on a cluster."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from braintrace_eval.concurrency.cluster import on_cluster
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.evidence.render import render_study
from braintrace_eval.items import Config
from braintrace_eval.storage.files import sha256


@dataclass(frozen=True)
class Shard:
    """A shard is one of `count` parts into which the MRI studies are divided for rendering.

    Shard N of N is the same as shard 0, so job arrays may count from 0 or from 1.
    """

    number: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if not match or not int(match[2]) or int(match[1]) > int(match[2]):
            raise InputError(
                f"--shard should read like 3/16, the first number up to the second, not {text!r}."
            )
        return cls(int(match[1]), int(match[2]))

    def owns(self, study_uid: str) -> bool:
        """Return whether this shard renders the given MRI study.

        Only the study's id decides, so shards agree whatever each has found or cached.
        """
        return (int(sha256(study_uid), 16) - self.number) % self.count == 0


@dataclass(frozen=True)
class RenderCounts:
    instances: int
    no_evidence: int
    studies_read: int
    files_read: int
    images_drawn: int


def render(
    settings: Settings,
    configs: Sequence[Config],
    shard: Shard | None = None,
    scheduler: str | None = None,
) -> RenderCounts:
    """Render the images of these tracks into the cache, and return counts of the work done.

    `shard` limits the work to a part of the MRI studies. `scheduler` sends the work to a cluster.
    """
    selection = Selection.of(settings, configs, open_items(settings))
    evidence, owns = selection.evidence, (shard or Shard()).owns
    questions = [
        q for q in selection.questions if not shard or any(map(owns, evidence.studies_of(q)))
    ]
    questions = evidence.obtainable(questions)
    plans = evidence.plan_available(questions)
    jobs = [job for job in evidence.jobs(plans.values())[0] if owns(job.uid)]
    executor = partial(on_cluster, scheduler, render_study) if scheduler else None
    damage = evidence.render(jobs, executor)
    sound = evidence.without_damaged(questions, evidence.damage_by_item(questions, plans, damage))
    if scheduler and any(owns(job.uid) for job in evidence.jobs(plans[q.id] for q in sound)[0]):
        raise IncompleteError(
            f"The workers' images are not in {settings.cache}. They must share that folder."
        )
    return RenderCounts(
        instances=len(sound),
        no_evidence=sum(plans[question.id].no_evidence for question in sound),
        studies_read=len(jobs),
        files_read=sum(len(job.files) for job in jobs),
        images_drawn=sum(len(file.images) for job in jobs for file in job.files.values()),
    )
