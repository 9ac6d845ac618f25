"""`run.json`: all that determines a run's result, and never a key."""

import os
from pathlib import Path
from typing import Any, Literal, Self

from braintrace_eval import __version__
from braintrace_eval.errors import InputError, that_apply
from braintrace_eval.evidence import Condition
from braintrace_eval.items import ItemList, load_items
from braintrace_eval.items.item_list import Origin
from braintrace_eval.models import Decoding, ModelOptions
from braintrace_eval.models.dropped_images import NOT_COUNTED
from braintrace_eval.scoring import SCORER_VERSION, Judge
from braintrace_eval.scoring.probes import JudgeTrial
from braintrace_eval.settings import ModeName, Settings, arguments_in, judge_called

_PLACES = ("items", "mr_rate", "cache", "system_prompt", "judge_prompt", "judge_url")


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
    backend: str = "unknown"
    model_args: str = ""
    decoding: Decoding | None = None
    volumes: bool = False
    mode: ModeName = "single"
    views: int | None = None  # the most images that the viewer shows
    judge: str
    judge_prompt_sha256: str | None = None
    judge_trial: JudgeTrial | None = None
    images_uncounted: bool = False  # the server's prompt tokens did not grow with the images
    sample: int | None = None
    seed: int = 0
    answered_only: bool = False
    settle_pending: bool = False
    declared: tuple[str, ...] = ()  # fields that the user stated and nothing here observed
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
        places = {name: str(value) for name in _PLACES if (value := getattr(settings, name))}
        for name in places.keys() & {"items", "mr_rate"}:
            places[name] = (
                os.path.abspath(places[name]) if os.path.exists(places[name]) else places[name]
            )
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
        """The judge's trial now, else the last that was recorded for that same judge."""
        infos: list[RunInfo] = [self, *earlier]
        same = (info for info in infos if not self.differences(info, DECIDES_VERDICTS))
        trials = [judge.trial, *(info.judge_trial for info in same)]
        return self.model_copy(update={"judge_trial": next(filter(None, trials), None)})

    @property
    def mode_in_words(self) -> str | None:
        """None for the paper's."""
        named = {
            "conversation": "cases as conversations",
            "viewer": f"viewer of {self.views} views",
        }
        return named.get(self.mode)

    @property
    def judge_failed(self) -> bool:
        return bool(self.judge_trial and self.judge_trial.failed)

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the figures, which go wherever those go."""
        found = [
            self.judge_trial and self.judge_trial.warning,
            self.images_uncounted and NOT_COUNTED,
        ]
        return that_apply(found)

    def judge_settings(self, given: Settings) -> dict[str, Any]:
        """Those that reach the run's own judge again, where `given` does not say otherwise."""
        weights = self.places.get("judge_weights", self.judge)
        is_gone = os.path.isabs(weights) and not os.path.exists(weights)
        # A run folder can come from a stranger, so it never lets a model's own code run.
        arguments = arguments_in(self.places.get("judge_args", ""))
        arguments.pop("trust_remote_code", None)
        recorded = {
            "judge_url": self.places.get("judge_url"),
            "judge_backend": self.places.get("judge_backend", "openai"),
            "judge_args": ",".join(map("=".join, arguments.items())),
        }
        unsaid = {name: recorded[name] for name in recorded.keys() - given.model_fields_set}
        return unsaid | {"judge": self.judge if is_gone else weights}

    def is_judged_by(self, judge: str) -> bool:
        weights = self.places.get("judge_weights")
        return judge in (self.judge, weights) or str(Path(judge).expanduser().absolute()) == weights

    def settings(self, **given: Any) -> Settings:
        """The run's settings, with any that the user gives now in their place.

        `RunFolder.with_its_judge` adds how its judge is reached.
        """
        known = {
            name: value
            for name in ("protocol", "ablation", "image_cap", "show_columns", "volumes", "judge")
            if (value := getattr(self, name)) != "unknown"
        }
        known |= {"mode": self.mode, "views": self.views}
        known |= {"seed": self.seed} if self.ablation == "other_patient" else {}
        # A run folder may have come from another machine, where its paths meant something.
        known |= {
            name: place
            for name, place in self.places.items()
            if name in _PLACES and (not os.path.isabs(place) or os.path.exists(place))
        }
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

    def differences(self, other: "RunInfo", names: tuple[str, ...]) -> list[str]:
        def short(value: object) -> str:
            return str(value)[:12] if isinstance(value, str) and len(value) == 64 else str(value)

        return [
            f"{name} ({short(getattr(self, name))} against {short(getattr(other, name))})"
            for name in names
            if getattr(self, name) != getattr(other, name)
        ]


DECIDES_REPLIES = (
    *Condition.model_fields,
    "model",
    "backend",
    "model_args",
    "decoding",
    "volumes",
    "mode",
    "views",
)
DECIDES_VERDICTS = ("judge", "judge_prompt_sha256")
