"""This module defines `run.json`, which records all that determines a result, but no API key."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from pydantic import Field

from braintrace_eval import __version__
from braintrace_eval.config.choices import IMAGE_CAP, INSPECT_BACKEND, PAPER_JUDGE, ModeName
from braintrace_eval.config.settings import MODEL, RULES, RunConfig, Settings, settings_in
from braintrace_eval.core.errors import InputError, that_apply
from braintrace_eval.evidence import Condition
from braintrace_eval.evidence.ablations import ROTATED, TWIN_NAMES
from braintrace_eval.items import ItemList, load_items
from braintrace_eval.items.filters import QuestionFilter
from braintrace_eval.items.item_list import TEST, Origin, in_split
from braintrace_eval.models import Decoding, Endpoint, Identity
from braintrace_eval.models.decoding import ignores_temperature
from braintrace_eval.models.endpoint import PROVIDERS
from braintrace_eval.models.identity import (
    are_one_model,
    is_form_of,
    models_in,
    without_inspect_prefix,
)
from braintrace_eval.scoring import SCORER_VERSION, Judge, Record
from braintrace_eval.scoring.judge.trial import JudgeTrial

HUMAN = "human"  # the model and the backend of a reader's run
# These settings follow from the fields `inline_labels` and `deep_stacks`, which earlier runs lack.
FORM_OF_INPUT = ("legend", "shallow_stacks")

_IMAGES_UNCONFIRMED = (
    "Neither the server's token counts nor a test showed that the images reach the model, so the "
    "model may not have seen them."
)
_ITEMS_UNCONFIRMED = (
    "The answers were checked against the submitter's own copy of the item list. Nothing confirms "
    "that this copy is the published list."
)


def _substitutes(asked: str, served: Sequence[str]) -> tuple[str, ...]:
    """Return the model names that a server gave, or () if they all mean the requested model."""
    is_as_asked = all(is_form_of(asked, name) for name in served) and are_one_model(asked, served)
    return () if is_as_asked else tuple(served)


def _absolute_if_local(place: str) -> str:
    path = os.path.expanduser(place)
    return os.path.abspath(path) if os.path.exists(path) else place


def _further_settings(config: RunConfig) -> dict[str, Any]:
    """Return those of a run's settings that are recorded but have no field in run.json.

    Paths that exist on this machine are made absolute.
    """
    have_fields = RunInfo.model_fields.keys() | Decoding.model_fields.keys() | {*FORM_OF_INPUT}
    names = {name for name, rules in RULES.items() if rules.recorded} - have_fields
    values = config.model_dump(mode="json", include=names, exclude_none=True)
    paths = {name: _absolute_if_local(value) for name, value in values.items() if RULES[name].path}
    # The field `judge` has the judge's label, which does not say where local weights are.
    judge = _absolute_if_local(config.judge) if config.judge_is_in_process else config.judge
    return values | paths | {"judge": judge}


class RunInfo(Condition):
    """This is the content of `run.json`: a run's model, judge and settings."""

    format_version: Literal[3] = 3
    scorer_version: int = SCORER_VERSION
    package_version: str = __version__
    origin: Origin
    items_version: int | None = None  # only open-ms has versions
    # Whether a submission was verified only against its own copy of the list.
    items_unconfirmed: bool = Field(default=False, exclude_if=lambda value: not value)
    name: str | None = None  # what the user calls the run
    model: str = "unknown"
    answered_by: tuple[str, ...] = ()  # the names that the server gave with its replies
    provider: str | None = None  # the host that a router, such as OpenRouter, chose
    function_sha256: str | None = None  # hashes the code of a model function that has no name
    weights_sha256: str | None = None  # hashes a checkpoint that was loaded in this process
    backend: str = "unknown"
    model_args: str = ""
    decoding: Decoding | None = None
    volumes: bool = False
    mode: ModeName = "single"
    views: int | None = None  # the maximum number of images that the viewer shows
    judge: str
    judge_prompt_sha256: str | None = None
    judge_answered_by: tuple[str, ...] = ()
    judge_trial: JudgeTrial | None = None
    images_uncounted: bool = False  # nothing showed that the images reach the model
    left_out: dict[str, int] = {}  # counts of instances that these settings cannot ask, by cause
    split: str | None = None  # None for the test split
    levels: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()
    series: str | None = None  # the checkpoint series, if a training callback made the run
    step: int | None = None  # the training step in that series
    sample: int | None = None
    seed: int = 0
    answered_only: bool = False
    settle_pending: bool = False
    declared: tuple[str, ...] = ()  # fields that the user stated and nothing here observed
    settings: dict[str, Any] = {}  # all other recorded settings, for later commands; never shared

    @classmethod
    def of(
        cls, condition: Condition, items: ItemList, config: RunConfig, judge: Judge, **more: Any
    ) -> Self:
        """Build the content of run.json from a run's condition, items, settings and judge.

        `more` has the fields that describe the model and its answers.
        """
        fields = config.model_dump(
            include={"name", "levels", "templates", "sample", "seed", "volumes", "mode"}
        )
        return cls(
            **condition.model_dump(include=set(Condition.model_fields)),
            origin=items.origin,
            items_version=items.version,
            split=None if items.split == TEST else items.split,
            views=config.view_limit,
            judge=judge.name,
            judge_prompt_sha256=judge.prompt_hash,
            settings=_further_settings(config),
            **fields | more,
        )

    def recorded_settings(self) -> dict[str, Any]:
        """Return the settings that this run recorded for later commands to reuse, by name.

        Unknown values are omitted. So are the model's settings, if the model cannot be asked again.
        """
        stored = dict(self) | dict(self.decoding or {})
        del stored["judge"]  # this field is only the judge's label
        stored |= self.settings | {"legend": not self.inline_labels}
        is_raised = self.image_cap != "unknown" and self.image_cap > IMAGE_CAP
        stored["shallow_stacks"] = is_raised and not self.deep_stacks
        judge = stored.get("judge", "")
        if os.path.isabs(judge) and not os.path.exists(judge):
            stored["judge"] = self.judge  # its verdicts can be reused without its weights
        if stored.get("temperature") is None and not stored.get("reasoning_effort"):
            stored.pop("temperature", None)  # a temperature was sent, but the model ignored it
        can_be_asked = self.decoding and self.backend != INSPECT_BACKEND
        excluded = () if can_be_asked else settings_in(MODEL)
        return {
            name: stored[name]
            for name, rules in RULES.items()
            if rules.recorded and name not in excluded and stored.get(name, "unknown") != "unknown"
        }

    def with_trial_of(self, judge: Judge, *earlier: "RunInfo") -> Self:
        """Return a copy of this run's settings with the result of the given judge's trial.

        If the judge has had no trial in this command, a trial of the same judge and prompt is taken
        from this run or the earlier runs.
        """
        infos: list[RunInfo] = [self, *earlier]
        same = (info for info in infos if not self.differences(info, DECIDES_VERDICTS))
        trials = [judge.trial, *(info.judge_trial for info in same)]
        return self.model_copy(update={"judge_trial": next(filter(None, trials), None)})

    def with_answerers(self, replies: Iterable[Identity], records: Iterable[Record] = ()) -> Self:
        """Return a copy of this run's settings that names the models that answered and judged.

        The names come from the identities of the replies, and from the verdicts in the records.
        """
        identities = list(replies)
        providers = dict.fromkeys(each.provider for each in identities if each.provider)
        found = {
            "answered_by": models_in(identities),
            "provider": ", ".join(providers) or None,
            "judge_answered_by": models_in(r.audit.identity for r in records if r.audit),
        }
        return self.model_copy(update=found).without_ignored_temperature()

    def without_ignored_temperature(self) -> Self:
        """Return this run's settings, without the temperature if the model ignores it.

        Such a model always samples, so the run must not appear to have used greedy decoding.
        """
        if self.decoding and any(map(ignores_temperature, (self.model, *self.answered_by))):
            sampled = self.decoding.model_copy(update={"temperature": None})
            return self.model_copy(update={"decoding": sampled})
        return self

    @property
    def endpoint(self) -> Endpoint | None:
        """The server that gave the run's replies, or None if the backend is not a server."""
        provider = PROVIDERS.get(self.backend)
        return provider and Endpoint("model", self.model, self.settings.get("base_url"), provider)

    @property
    def identities(self) -> list[Identity]:
        return [Identity(model, self.provider) for model in self.answered_by or (None,)]

    @property
    def substitutes(self) -> tuple[str, ...]:
        """The names of the models that answered, or nothing if the requested model answered."""
        asked = (
            without_inspect_prefix(self.model) if self.backend == INSPECT_BACKEND else self.model
        )
        return _substitutes(asked, self.answered_by)

    @property
    def judge_substitutes(self) -> tuple[str, ...]:
        """The names of the models that judged, or nothing if the requested judge did."""
        return _substitutes(self.judge, self.judge_answered_by)

    @property
    def has_mixed_replies(self) -> bool:
        """Whether several models answered in this run, which only an earlier release allowed."""
        return not are_one_model(self.model, self.answered_by)

    @property
    def has_mixed_verdicts(self) -> bool:
        return not are_one_model(self.judge, self.judge_answered_by)

    @property
    def mode_in_words(self) -> str | None:
        """A description of the run's mode for labels, or None for the paper's mode, `single`."""
        named = {
            "conversation": "cases as conversations",
            "viewer": f"viewer of {self.views} views",
        }
        return named.get(self.mode)

    @property
    def question_filter(self) -> QuestionFilter:
        return QuestionFilter(self.levels, self.templates)

    @property
    def scope_labels(self) -> list[str]:
        """The words that mark a result which is not on all questions of the test split."""
        return that_apply([self.split and f"{self.split} split", self.question_filter.label])

    @property
    def has_legend(self) -> bool:
        """Whether a model got all images under protocol `corrected` before their labels."""
        return self.protocol == "corrected" and not (self.inline_labels or self.is_human)

    @property
    def is_human(self) -> bool:
        return self.backend == HUMAN

    @property
    def judge_failed(self) -> bool:
        return bool(self.judge_trial and self.judge_trial.failed)

    @property
    def matches_paper_setup(self) -> bool:
        """Whether the run matches the paper's setup, so that their scores can be shown together."""
        is_theirs = (self.origin, self.protocol, self.mode) == ("released", "paper", "single")
        return is_theirs and self.ablation not in (*TWIN_NAMES, ROTATED)

    @property
    def has_papers_judge(self) -> bool:
        return self.judge == PAPER_JUDGE

    @property
    def warnings(self) -> list[str]:
        """The reasons to doubt this run's scores, which are shown wherever the scores are."""
        found = [
            self.judge_trial and self.judge_trial.warning,
            self.images_uncounted and _IMAGES_UNCONFIRMED,
            self.items_unconfirmed and _ITEMS_UNCONFIRMED,
        ]
        return that_apply(found)

    def item_list(self, settings: Settings) -> ItemList:
        """Load the item list that the settings name, and raise if the run used a different list."""
        items = load_items(settings.items, settings.show_columns)
        items = in_split(items, settings.split, settings.show_columns)
        if items.sha256 != self.items_sha256:
            raise InputError(
                f"This run was made on another item list than {items.path}. Check --items."
            )
        return items

    def differing(self, other: "RunInfo", names: Iterable[str]) -> dict[str, tuple[object, object]]:
        """Return this run's and another run's values for each named setting that differs.

        Decoding settings are compared field by field. Hashes are shortened to 12 characters.
        """

        def short(value: object) -> object:
            return value[:12] if isinstance(value, str) and len(value) == 64 else value

        pairs: dict[str, tuple[object, object]] = {}
        for name in names:
            own, others = getattr(self, name), getattr(other, name)
            if isinstance(own, Decoding) and isinstance(others, Decoding):
                pairs |= {field: (value, getattr(others, field)) for field, value in own}
            else:
                pairs[name] = own, others
        return {name: (short(a), short(b)) for name, (a, b) in pairs.items() if a != b}

    def differences(self, other: "RunInfo", names: tuple[str, ...]) -> list[str]:
        """Return a phrase for each named setting that differs between this run and another."""
        return [
            f"{name} ({a} against {b})" for name, (a, b) in self.differing(other, names).items()
        ]


DECIDES_VERDICTS = ("judge", "judge_prompt_sha256")
