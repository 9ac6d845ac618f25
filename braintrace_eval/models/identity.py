"""Which model answered, as its server says. A run, and its judge, are each held to the first."""

import re
import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from braintrace_eval.errors import InputError
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.model import Failure, Identity, Reply, Request

_HUB_CACHE = re.compile(r"models--[^/]+--([^/]+)/snapshots/\w+")
_WEIGHTS_FILE = re.compile(r"(/(ggml-)?model)?(-\d{5}-of-\d{5})?\.(gguf|safetensors|bin)$")
_TAG = re.compile(r"[-:@](latest|main|preview|free|nitro|gguf|mlx|hf|bnb|ud)(?=$|[-:@_.])")
_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
# Bare digits must be a date, since a checkpoint's step, as in vlm-1000, names another model.
_BARE_DATE = rf"(?:20\d\d)?{_MONTH}{_DAY}|2\d{_MONTH}|20[23]\d"
_SNAPSHOT = re.compile(
    rf"[-:@_](\d{{4}}-\d\d-\d\d|\d\d-(?:20)?\d\d|{_BARE_DATE}|00\d)(?=$|[-:@_.])"
)
_QUANTISATION = re.compile(
    r"[-:@_.](i?q\d(?:_(?:[01klms]|xx?[sl]|nl))*|awq|gptq|exl\d|int\d|\dbit|w\da\d+"
    r"|(?:bf|f|(?:nv|mx)?fp)\d+(?:-dynamic)?)(?=$|[-:@_.])"
)
_REMEDIES = {
    "model": "Serve {first} again and run this again, or give the newcomer a new --out.",
    "judge": "Serve {first} again, or have one judge grade all the answers, with "
    "`braintrace score RUN --out NEW`.",
}


class _Name(NamedTuple):
    folder: str  # or its owner
    model: str
    snapshot: tuple[str, ...]
    quantisation: tuple[str, ...]


@lru_cache(maxsize=256)
def _parsed(name: str) -> _Name:
    path = _HUB_CACHE.sub(r"\1", name.strip().lower().replace("\\", "/").rstrip("/"))
    folder, _, own = _TAG.sub("", _WEIGHTS_FILE.sub("", path)).rpartition("/")
    snapshot = tuple(date.replace("-", "") for date in _SNAPSHOT.findall(own))
    plain = re.sub(r"[\W_]", "", _QUANTISATION.sub("", _SNAPSHOT.sub("", own)))
    return _Name(folder, plain, snapshot, tuple(_QUANTISATION.findall(own)))


def _agree(first: Sequence[str], second: Sequence[str]) -> bool:
    """A name that leaves a detail out does not contradict one that states it."""
    return not first or not second or first == second


def is_form_of(asked: str, served: str) -> bool:
    """Whether the name served is the one asked for, or a snapshot, path or quantisation of it."""
    a, b = _parsed(asked), _parsed(served)
    details_agree = _agree(a.snapshot, b.snapshot) and _agree(a.quantisation, b.quantisation)
    return a.model == b.model and details_agree


def are_one_model(asked: str, served: Iterable[str]) -> bool:
    """A model may move to another folder, but run-1/final and run-2/final are two."""
    return all(
        is_form_of(a, b) and (is_form_of(asked, a) or _agree(_parsed(a).folder, _parsed(b).folder))
        for a, b in combinations(dict.fromkeys(served), 2)
    )


def models_in(identities: Iterable[Identity]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.model for each in identities if each.model))


class Pin:
    """The first identity that it meets is the one that it admits from then on."""

    def __init__(self, role: Role, asked: str, earlier: Iterable[Identity] = ()) -> None:
        self._role, self._asked = role, asked
        self._lock = threading.Lock()  # Inspect scores its samples on many threads
        self.models: tuple[str, ...] = ()  # each name under which that one model was served
        self.provider: str | None = None
        for identity in earlier:
            self.admits(identity)

    @property
    def identities(self) -> list[Identity]:
        return [Identity(model, self.provider) for model in self.models or (None,)]

    def copy(self) -> "Pin":
        return Pin(self._role, self._asked, self.identities)

    def _is_its_model(self, identity: Identity) -> bool:
        return not identity.model or are_one_model(self._asked, [*self.models, identity.model])

    def admits(self, identity: Identity) -> bool:
        with self._lock:
            is_its_host = _agree(self.provider or "", identity.provider or "")
            if not (is_its_host and self._is_its_model(identity)):
                return False
            self.provider = self.provider or identity.provider
            self.models = models_in([*map(Identity, self.models), identity])
            return True

    def change_to(self, newcomer: Identity) -> str:
        return f"the {self._role} answered as {self._first}, and then as {newcomer}"

    @property
    def _first(self) -> Identity:
        return Identity(next(iter(self.models), None), self.provider)

    def checked(self, request: Request, reply: Reply) -> Reply | Failure:
        """The reply, unless a newcomer gave it."""
        if self.admits(reply.identity):
            return reply
        change = self.change_to(reply.identity)
        if self._is_its_model(reply.identity) and not request.provider:
            return Failure(change)  # it was sent before the host was known
        remedy = _REMEDIES[self._role].format(first=self._first)
        error = InputError(f"Stopped: {change}, whose replies are not kept. {remedy}")
        return Failure.stopping(error)
