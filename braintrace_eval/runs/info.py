"""`run.json`: all that determines a run's result, and never a key."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from braintrace_eval import __version__
from braintrace_eval.choices import PAPER_JUDGE, ModeName
from braintrace_eval.errors import InputError, that_apply
from braintrace_eval.evidence import Condition
from braintrace_eval.evidence.ablations import ROTATED, TWIN_NAMES, ablation_named
from braintrace_eval.items import ItemList, load_items
from braintrace_eval.items.item_list import Origin
from braintrace_eval.models import Decoding, Endpoint, Identity, ModelOptions
from braintrace_eval.models.identity import are_one_model, is_form_of, models_in
from braintrace_eval.models.options import (
    FUNCTION_BACKEND,
    INSPECT_BACKEND,
    Spending,
    ignores_temperature,
)
from braintrace_eval.models.providers import PROVIDERS
from braintrace_eval.scoring import SCORER_VERSION, Judge, Record
from braintrace_eval.scoring.judge.trial import JudgeTrial
from braintrace_eval.settings import Settings, arguments_in, judge_called

HUMAN = "human"  # the model and the backend of a reader's run

_PLACES = ("items", "scans", "cache", "system_prompt", "judge_prompt", "judge_url")
_STORED_AS = {"scans": "mr_rate"}  # where a place's key in run.json is not its setting's name
_NOT_ASKED_BY_NAME = (FUNCTION_BACKEND, INSPECT_BACKEND)
_OF_THE_MODEL = ("price_in", "price_out", "image_tokens")
_OF_THE_JUDGE = ("judge_price_in", "judge_price_out")
_IMAGES_UNCOUNTED = (
    "The server's prompt tokens did not grow with the images sent, so the model may not have seen "
    "them. A new run tests that."
)


AnySpending = TypeVar("AnySpending", bound=Spending)


def prices_in(spending: Spending) -> dict[str, Any]:
    return spending.model_dump(include={*_OF_THE_MODEL, *_OF_THE_JUDGE}, exclude_none=True)


def without_own_code(arguments: str) -> str:
    """A run folder can come from a stranger, so it never lets a model's own code run."""
    kept = (pair for pair in arguments_in(arguments).items() if pair[0] != "trust_remote_code")
    return ",".join(map("=".join, kept))


def _substitutes(asked: str, served: Sequence[str]) -> tuple[str, ...]:
    is_as_asked = all(is_form_of(asked, name) for name in served) and are_one_model(asked, served)
    return () if is_as_asked else tuple(served)


def _places_of_judge(settings: Settings) -> dict[str, str]:
    places: dict[str, str] = {"judge_backend": settings.judge_backend}
    if settings.judge_is_in_process:
        folder = Path(settings.judge).expanduser()
        weights = str(folder.absolute()) if folder.is_dir() else settings.judge
        places |= {"judge_weights": weights, "judge_args": settings.judge_args}
    return places


class RunInfo(Condition):
    format_version: Literal[1] = 1
    scorer_version: int = SCORER_VERSION
    package_version: str = __version__
    origin: Origin
    name: str | None = None  # what the user calls the run
    model: str = "unknown"
    answered_by: tuple[str, ...] = ()  # the names that the server gave with its replies
    provider: str | None = None  # the host that a router, such as OpenRouter, chose
    function_sha256: str | None = None  # of the code of a function that was given no name
    backend: str = "unknown"
    model_args: str = ""
    decoding: Decoding | None = None
    volumes: bool = False
    mode: ModeName = "single"
    views: int | None = None  # the most images that the viewer shows
    judge: str
    judge_prompt_sha256: str | None = None
    judge_answered_by: tuple[str, ...] = ()
    judge_trial: JudgeTrial | None = None
    images_uncounted: bool = False  # only from releases that warned of this, and did not test it
    left_out: dict[str, int] = {}  # instances that these settings cannot ask, by the cause
    sample: int | None = None
    seed: int = 0
    answered_only: bool = False
    settle_pending: bool = False
    declared: tuple[str, ...] = ()  # fields that the user stated and nothing here observed
    prices: dict[str, int | float] = {}  # as the user gave them, with the tokens of an image
    places: dict[str, str] = {}  # where things were, for later commands; never shared

    @classmethod
    def of(
        cls,
        condition: Condition,
        items: ItemList,
        settings: Settings,
        judge: Judge,
        options: ModelOptions | None = None,
        **more: Any,
    ) -> Self:
        places = {
            _STORED_AS.get(name, name): os.path.abspath(place) if os.path.exists(place) else place
            for name in _PLACES
            if (place := str(getattr(settings, name) or ""))
        }
        if judge.prompt_hash and settings.judge_backend != "openai":
            places |= _places_of_judge(settings)
        fields: dict[str, Any] = settings.model_dump(include={"sample", "seed", "volumes", "mode"})
        fields["views"] = settings.view_limit
        if options:
            places |= {"base_url": options.base_url} if options.base_url else {}
            fields |= options.model_dump(include={"name", "model", "backend", "model_args"})
            fields["decoding"] = options.decoding
        return cls(
            **condition.model_dump(include=set(Condition.model_fields)),
            origin=items.origin,
            judge=judge.name,
            judge_prompt_sha256=judge.prompt_hash,
            places=places,
            **fields | more,
        )

    def with_trial_of(self, judge: Judge, *earlier: "RunInfo") -> Self:
        """A copy with the judge's trial, or else the last one recorded for that judge."""
        infos: list[RunInfo] = [self, *earlier]
        same = (info for info in infos if not self.differences(info, DECIDES_VERDICTS))
        trials = [judge.trial, *(info.judge_trial for info in same)]
        return self.model_copy(update={"judge_trial": next(filter(None, trials), None)})

    def with_answerers(self, replies: Iterable[Identity], records: Iterable[Record] = ()) -> Self:
        """A copy that names what gave the replies and the verdicts, as their servers said."""
        identities = list(replies)
        providers = dict.fromkeys(each.provider for each in identities if each.provider)
        found = {
            "answered_by": models_in(identities),
            "provider": ", ".join(providers) or None,
            "judge_answered_by": models_in(r.audit.identity for r in records if r.audit),
        }
        return self.model_copy(update=found)

    def without_ignored_temperature(self) -> Self:
        """A copy that does not pass for greedy, if its model samples whatever it is told."""
        if self.decoding and any(map(ignores_temperature, (self.model, *self.answered_by))):
            sampled = self.decoding.model_copy(update={"temperature": None})
            return self.model_copy(update={"decoding": sampled})
        return self

    @property
    def endpoint(self) -> Endpoint | None:
        """The server that gave its replies, if we asked one."""
        provider = PROVIDERS.get(self.backend)
        return provider and Endpoint("model", self.model, self.places.get("base_url"), provider)

    @property
    def identities(self) -> list[Identity]:
        return [Identity(model, self.provider) for model in self.answered_by or (None,)]

    @property
    def substitutes(self) -> tuple[str, ...]:
        """What answered, unless that is the model asked for."""
        return _substitutes(self.model, self.answered_by)

    @property
    def judge_substitutes(self) -> tuple[str, ...]:
        return _substitutes(self.judge, self.judge_answered_by)

    @property
    def has_mixed_replies(self) -> bool:
        """Whether several models answered, which only an earlier release allowed."""
        return not are_one_model(self.model, self.answered_by)

    @property
    def has_mixed_verdicts(self) -> bool:
        return not are_one_model(self.judge, self.judge_answered_by)

    @property
    def mode_in_words(self) -> str | None:
        """The mode, for a label; None for the paper's."""
        named = {
            "conversation": "cases as conversations",
            "viewer": f"viewer of {self.views} views",
        }
        return named.get(self.mode)

    @property
    def is_human(self) -> bool:
        return self.backend == HUMAN

    @property
    def judge_failed(self) -> bool:
        return bool(self.judge_trial and self.judge_trial.failed)

    @property
    def has_papers_setting(self) -> bool:
        """Whether the paper's rows may stand beside its figures."""
        is_theirs = (self.origin, self.protocol, self.mode) == ("released", "paper", "single")
        return is_theirs and self.ablation not in (*TWIN_NAMES, ROTATED)

    @property
    def has_papers_judge(self) -> bool:
        return self.judge == PAPER_JUDGE

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the figures, which go wherever those go."""
        found = [
            self.judge_trial and self.judge_trial.warning,
            self.images_uncounted and _IMAGES_UNCOUNTED,
        ]
        return that_apply(found)

    def judge_settings(self, given: Settings) -> dict[str, Any]:
        """The settings that reach the run's own judge, where `given` does not say otherwise."""
        weights = self.places.get("judge_weights", self.judge)
        is_gone = os.path.isabs(weights) and not os.path.exists(weights)
        recorded = {
            "judge_url": self.places.get("judge_url"),
            "judge_backend": self.places.get("judge_backend", "openai"),
            "judge_args": without_own_code(self.places.get("judge_args", "")),
        }
        unsaid: dict[str, Any] = {n: recorded[n] for n in recorded.keys() - given.model_fields_set}
        unsaid["accept_judge"] = given.accept_judge or self.judge_failed
        return unsaid | {"judge": self.judge if is_gone else weights}

    def with_its_prices(self, given: AnySpending, judge: str | None = None) -> AnySpending:
        """Left out, they would be the listed ones, and all that was spent would be priced anew."""
        names: tuple[str, ...] = _OF_THE_JUDGE if judge and self.is_judged_by(judge) else ()
        names += _OF_THE_MODEL if getattr(given, "model", self.model) == self.model else ()
        unsaid = (name for name in names if getattr(given, name, 0) is None)
        return given.model_copy(update={name: self.prices.get(name) for name in unsaid})

    def is_judged_by(self, judge: str) -> bool:
        weights = self.places.get("judge_weights")
        return judge in (self.judge, weights) or str(Path(judge).expanduser().absolute()) == weights

    def _conditions(self) -> dict[str, Any]:
        """The settings that decided the model's input, as far as they are known."""
        names = ("protocol", "ablation", "image_cap", "show_columns", "volumes", "mode", "views")
        return {name: value for name in names if (value := getattr(self, name)) != "unknown"}

    def _places_here(self, names: Sequence[str]) -> dict[str, str]:
        """A run folder may have come from another machine, where its paths meant something."""
        return {
            name: place
            for name in names
            if (place := self.places.get(_STORED_AS.get(name, name)))
            and (not os.path.isabs(place) or os.path.exists(place))
        }

    def _model_flags(self, given: Mapping[str, Any]) -> dict[str, Any]:
        is_its_model = all(given.get(n) in (None, getattr(self, n)) for n in ("model", "backend"))
        is_reachable = self.backend not in _NOT_ASKED_BY_NAME or given.get("backend")
        if not (self.decoding and is_its_model and is_reachable):
            return {}
        return self.decoding.model_dump() | {
            "model": self.model,
            "backend": self.backend,
            "model_args": without_own_code(self.model_args),
            "base_url": self.places.get("base_url"),
        }

    def resuming(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The flags of `run`, with the recorded value for each that was left out.

        Where the data lies is for the environment to say, if it does: data can move.
        """
        said = {name: value for name, value in given.items() if value is not None}
        in_environment = Settings.resolve().model_fields_set
        places = [name for name in ("items", "scans", "cache") if name not in in_environment]
        recorded = self._conditions() | self._places_here([*places, "system_prompt"])
        if said.get("mode", self.mode) != self.mode:
            del recorded["views"]
        return recorded | {"seed": self.seed} | self._model_flags(said) | said

    def settings(self, **given: Any) -> Settings:
        """The run's settings, with any that the user gives now in their place.

        `RunFolder.with_its_judge` adds how its judge is reached.
        """
        known = self._conditions() | self._places_here(_PLACES) | {"judge": self.judge}
        known |= {"seed": self.seed} if ablation_named(self.ablation).uses_donors else {}
        if judge_called(given.get("judge") or self.judge) != self.judge:
            known.pop("judge_url", None)
        return Settings.resolve(**known | {k: v for k, v in given.items() if v is not None})

    def judge_prompt_file(self) -> Path | None:
        place = self.places.get("judge_prompt")
        if place and not os.path.exists(place):
            raise InputError(
                f"The run's judge prompt is no longer at {place}. Give it with --judge-prompt."
            )
        return Path(place) if place else None

    def item_list(self, settings: Settings) -> ItemList:
        items = load_items(settings.items, settings.show_columns)
        if items.sha256 != self.items_sha256:
            raise InputError(
                f"This run was made on another item list than {items.path}. Check --items."
            )
        return items

    def differing(self, other: "RunInfo", names: Iterable[str]) -> dict[str, tuple[object, object]]:
        """Both values of each setting that differs, with a hash cut short."""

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
        return [
            f"{name} ({a} against {b})" for name, (a, b) in self.differing(other, names).items()
        ]


DECIDES_VERDICTS = ("judge", "judge_prompt_sha256")
