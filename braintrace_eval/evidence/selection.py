"""This module selects the instances that a run asks under its settings."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError, some
from braintrace_eval.core.progress import log
from braintrace_eval.evidence.ablations import Ablated, ablated
from braintrace_eval.evidence.collection import Evidence
from braintrace_eval.evidence.conversation import in_conversations
from braintrace_eval.evidence.planning import Planner
from braintrace_eval.evidence.presentation import Condition, Presentation
from braintrace_eval.items import Config, Instance, ItemList, Question, draw_sample, load_items
from braintrace_eval.items.columns import check_may_be_shown
from braintrace_eval.items.filters import QuestionFilter
from braintrace_eval.items.orders import original_id
from braintrace_eval.storage.files import sha256


def _named(items: ItemList, configs: Collection[Config], settings: Settings) -> list[Instance]:
    wanted, in_tracks = QuestionFilter(settings.levels, settings.templates), items.of(configs)
    if wanted.label:
        wanted.check(items.references)
    instances = [instance for instance in in_tracks if wanted.keeps(instance.reference)]
    if settings.item_ids is None:
        return instances
    named = set(settings.item_ids)
    if unknown := named - {instance.question.item_id for instance in items.instances}:
        raise InputError(f"The item list has no item {some(sorted(unknown))}.")
    return [instance for instance in instances if instance.question.item_id in named]


def ablated_in_scope(items: ItemList, configs: Collection[Config], settings: Settings) -> Ablated:
    """Apply the settings' ablation to an item list's instances of the given configs.

    Only the levels, templates and items that the settings name are used. Returns the resulting
    instances, and the reason for each excluded id.
    """
    instances = _named(items, configs, settings)
    return ablated(instances, settings.ablation, items.instances, settings.seed)


def eligible(
    items: ItemList, configs: Collection[Config], settings: Settings, *, warn: bool = True
) -> list[Instance]:
    """Return an item list's instances in scope, transformed by the settings' ablation and mode.

    The scope is the given configs, restricted to the named items if the settings name any.
    Instances to which the ablation does not apply are excluded, with a warning if `warn` is set.
    Raises `InputError` if no instance remains.
    """
    kept, why_left_out = ablated_in_scope(items, configs, settings)
    left_out = Counter(why_left_out.values())
    if left_out.total() and warn:
        reasons = "; ".join(
            f"{count:,} because {why}" for why, count in left_out.most_common() if why
        )
        log.warning(
            "%s does not apply to %d of %d instances, which are excluded%s.",
            settings.ablation,
            left_out.total(),
            len({original_id(each.question.id) for each in kept}) + left_out.total(),
            reasons and f": {reasons}",
        )
    if not kept:
        raise InputError(f"No instance of {', '.join(configs)} is in scope under these settings.")
    return in_conversations(kept) if settings.mode == "conversation" else kept


def sampled(instances: list[Instance], settings: Settings) -> list[Instance]:
    return draw_sample(instances, settings.sample, settings.seed) if settings.sample else instances


def askable(
    instances: list[Instance], settings: Settings, answered: Collection[str] = ()
) -> tuple[list[Instance], dict[str, int]]:
    """Return the given instances that the settings can ask fairly, and exclusion counts by cause.

    The image cap may drop an essential slice, or a question may not suit the viewer. A case is kept
    or excluded as a whole. An item with an instance id in `answered` is always kept, so that no
    reply is lost. Raises `InputError` if every instance is excluded.
    """
    planner, questions = Planner(settings), [instance.question for instance in instances]
    begun = {question.item_id for question in questions if question.id in answered}
    causes = {
        question.item_id: cause
        for question in questions
        if question.item_id not in begun and (cause := planner.why_unaskable(question))
    }
    left_out = Counter(causes[q.item_id] for q in questions if q.item_id in causes)
    kept = [instance for instance in instances if instance.question.item_id not in causes]
    for cause, number in left_out.items():
        if not kept:
            raise InputError(f"No instance can be asked: {cause}.")
        log.warning("Excluding %d of %d instances: %s.", number, len(instances), cause)
    return kept, dict(left_out)


@dataclass(frozen=True)
class Selection:
    """A selection holds the instances that a run will ask, with their item list and evidence."""

    items: ItemList
    instances: list[Instance]
    evidence: Evidence
    left_out: dict[str, int] = field(default_factory=dict)  # as `askable` counts them

    @classmethod
    def of(
        cls,
        settings: Settings,
        configs: Collection[Config],
        items: ItemList | None = None,
        answered: Collection[str] = (),
    ) -> "Selection":
        """Return the selection of instances that a run asks, given its settings and configs.

        The instances' scans are located too. The item list is loaded unless `items` is given. An
        item with an instance id in `answered` is not excluded for being unfair to ask.
        """
        check_may_be_shown(settings.show_columns)
        items = items or load_items(settings.items, settings.show_columns)
        instances = eligible(items, configs, settings)
        evidence = Evidence(settings, [instance.question for instance in instances])
        if settings.allow_missing:
            present = {q.id for q in evidence.present_in_source([i.question for i in instances])}
            instances = [instance for instance in instances if instance.question.id in present]
            if not instances:
                raise InputError(
                    "Every item lacks at least one MRI study. Run `braintrace check` to see "
                    "what is missing."
                )
        kept, left_out = askable(sampled(instances, settings), settings, answered)
        return cls(items, kept, evidence, left_out)

    @property
    def questions(self) -> list[Question]:
        return [instance.question for instance in self.instances]

    @property
    def condition(self) -> Condition:
        settings = self.evidence.settings
        return Condition(
            items_sha256=self.items.sha256,
            protocol=settings.protocol,
            ablation=settings.ablation,
            image_cap=settings.image_cap,
            system_prompt_sha256=sha256(self.evidence.system_prompt),
            show_columns=settings.show_columns,
            inline_labels=settings.inline_labels,
            deep_stacks=settings.deep_stacks,
        )

    @cached_property
    def may_show_faces(self) -> bool:
        """Return whether any selected instance shows a user's own scans without blanking the face.

        Only an item list from before version 0.8.0 does that. MR-RATE's scans are already defaced.
        """
        if self.items.origin == "synthetic":
            return False
        as_scanned = (q for q in self.questions if not (q.view_spec and q.view_spec.is_defaced))
        uids = {uid for question in as_scanned for uid in self.evidence.studies_of(question)}
        return any(map(self.evidence.catalogue.is_own, uids))

    def require_defaced(self, destination: str) -> None:
        """Raise `InputError` if this selection's images may show a face.

        Call this before images go to another machine. `destination` names it in the message.
        """
        if self.may_show_faces:
            raise InputError(
                f"The images of {self.items.path} may show patients' faces, so they are not sent "
                f"to {destination}. Run `braintrace build` again, which now removes faces, and "
                "use a new --out for the run. A model on this machine can still use the old list."
            )

    def obtainable(self) -> "Selection":
        """Return a copy of this selection with only the instances whose images can be obtained.

        Missing evidence raises an error now, unless the user allows missing items.
        """
        return self.only({question.id for question in self.evidence.obtainable(self.questions)})

    def only(self, ids: Collection[str]) -> "Selection":
        return replace(self, instances=[i for i in self.instances if i.question.id in ids])

    def prepare(self) -> dict[str, Presentation]:
        """Render this selection's images, and return its prompts and image paths by instance id.

        Missing or damaged scans raise an error, unless the user allows missing items.
        """
        if self.may_show_faces:
            log.warning(
                "The images of %s may show patients' faces. Run `braintrace build` again, which "
                "now removes faces, before the images go to another machine.",
                self.items.path,
            )
        questions = self.evidence.obtainable(self.questions)
        presented, damaged = self.evidence.render_valid(questions)
        return {q.id: presented[q.id] for q in self.evidence.without_damaged(questions, damaged)}
