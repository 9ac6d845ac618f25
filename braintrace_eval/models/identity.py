"""Check that all replies in a run come from the same model, using the name that the server reports.

A run records the model name in the server's first reply, and stops if a later reply names a
different model. The same applies to the judge.
"""

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.model import Failure, Identity, Reply, Request

_HUB_CACHE = re.compile(r"models--([^/]+)--([^/]+)/snapshots/\w+")
_WEIGHTS_FILE = re.compile(r"(/(ggml-)?model)?(-\d{5}-of-\d{5})?\.(gguf|safetensors|bin)$")
_ALIAS = re.compile(r"[-:@](latest|main|free|nitro)(?=$|[-:@_.])")  # these name no model
_FILE_FORMAT = re.compile(r"[-:@](gguf|mlx|hf|bnb|ud)(?=$|[-:@_.])")
_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
# Bare digits must plainly be a date, since a training step, as in vlm-1024, names another model.
_BARE_DATE = rf"20\d\d{_MONTH}{_DAY}|0[1-9]{_DAY}|2[3-9]{_MONTH}|202\d"
_SNAPSHOT = re.compile(
    rf"[-:@_](\d{{4}}-\d\d-\d\d|\d\d-(?:20)?\d\d|{_BARE_DATE}|00\d)(?=$|[-:@_.])"
)
_QUANTISATION = re.compile(
    r"[-:@_.](i?q\d(?:_(?:[01klms]|xx?[sl]|nl))*|awq|gptq|exl\d|int\d|\dbit|w\da\d+"
    r"|(?:bf|f|(?:nv|mx)?fp)\d+(?:-dynamic)?)(?=$|[-:@_.])"
)
_REMEDIES = {
    "model": "Serve {first} again and run this again, or give the other model a new --out.",
    "judge": "Serve {first} again, or have one judge grade all the answers, with "
    "`braintrace score RUN --out NEW`.",
}


class _Name(NamedTuple):
    folders: tuple[str, ...]  # or the model's owner on a hub
    model: str
    snapshot: tuple[str, ...]
    quantisation: tuple[str, ...]
    file_format: tuple[str, ...]


@lru_cache(maxsize=256)
def _parsed(name: str) -> _Name:
    """Split a model name into its folders, base name, date, quantisation and file format.

    The parts are normalised: in lower case, and without an alias such as "latest".
    """
    path = _HUB_CACHE.sub(r"\1/\2", name.strip().lower().replace("\\", "/").rstrip("/"))
    *folders, own = _ALIAS.sub("", _WEIGHTS_FILE.sub("", path)).split("/")
    bare = _QUANTISATION.sub("", _SNAPSHOT.sub("", _FILE_FORMAT.sub("", own)))
    return _Name(
        folders=tuple(folder for folder in folders if folder.strip(".~")),
        model="-".join(re.findall(r"\d+|[^\W\d_]+", bare)),  # whatever separates its parts
        snapshot=tuple(date.replace("-", "") for date in _SNAPSHOT.findall(own)),
        quantisation=tuple(_QUANTISATION.findall(own)),
        file_format=tuple(_FILE_FORMAT.findall(own)),
    )


def _agree(first: Sequence[str], second: Sequence[str]) -> bool:
    """Tell whether two parts of model names are compatible: equal, or absent from either name."""
    return not first or not second or first == second


def is_form_of(asked: str, served: str) -> bool:
    """Tell whether the model name that a server reports is a form of the requested name.

    The served name may add folders in front, and a date, a quantisation or a file format at the
    end. It may not drop or change a part of the requested name. Letter case, separators and aliases
    such as "latest" are ignored.
    """
    a, b = _parsed(asked), _parsed(served)
    return (
        a.model == b.model
        and a.folders == b.folders[len(b.folders) - len(a.folders) :]
        and a.snapshot in ((), b.snapshot)
        and a.quantisation in ((), b.quantisation)
        and set(a.file_format) <= set(b.file_format)
    )


def has_same_stem(first: str, second: str) -> bool:
    """Tell whether two model names are equal apart from folders, dates and quantisations.

    Letter case, separators, file formats and aliases such as "latest" are also ignored.
    """
    return _parsed(first).model == _parsed(second).model


def _are_same_model(asked: str, first: str, second: str) -> bool:
    """Tell whether two names that a server reported for the model `asked` mean the same model."""
    a, b = _parsed(first), _parsed(second)
    details_agree = _agree(a.snapshot, b.snapshot) and _agree(a.quantisation, b.quantisation)
    if a.model != b.model or not details_agree:
        return False
    are_as_asked = [is_form_of(asked, first), is_form_of(asked, second)]
    # The requested model may move to another folder, but run-1/final and run-2/final differ.
    return all(are_as_asked) or (not any(are_as_asked) and _agree(a.folders, b.folders))


def are_one_model(asked: str, served: Iterable[str]) -> bool:
    """Tell whether all the names that a server reported for a requested model mean one model."""
    return all(_are_same_model(asked, a, b) for a, b in combinations(dict.fromkeys(served), 2))


def without_inspect_prefix(name: str) -> str:
    """Extract NAME from an Inspect model name, PROVIDER/NAME or openai-api/SERVICE/NAME."""
    return name.split("/", 2 if name.startswith("openai-api/") else 1)[-1]


def models_in(identities: Iterable[Identity]) -> tuple[str, ...]:
    """Return the distinct model names in these identities, in order of first appearance."""
    return tuple(dict.fromkeys(each.model for each in identities if each.model))


class Pin:
    """A pin records the first model and host that reply, and rejects any others afterwards."""

    def __init__(
        self,
        role: Role,
        asked: str,
        earlier: Iterable[Identity] = (),
        rival_of: Callable[[str], str | None] = lambda _: None,
    ) -> None:
        """Create a pin for the requested model `asked`, starting from the `earlier` identities.

        `rival_of` takes a name that the server reports. It returns the other model of the study
        file that has this name, if there is one.
        """
        self._role, self._asked, self._rival_of = role, asked, rival_of
        self._lock = threading.Lock()  # Inspect scores its samples on many threads
        self.models: tuple[str, ...] = ()  # every name that the server has reported for the model
        self.provider: str | None = None
        for identity in earlier:
            self.admits(identity)

    @property
    def identities(self) -> list[Identity]:
        return [Identity(model, self.provider) for model in self.models or (None,)]

    def copy(self) -> "Pin":
        return Pin(self._role, self._asked, self.identities)

    def _is_pinned_model(self, identity: Identity) -> bool:
        return not identity.model or are_one_model(self._asked, [*self.models, identity.model])

    def admits(self, identity: Identity) -> bool:
        """Tell whether a given model and host match those of this pin, and record them if so.

        A model or host that is unknown on either side counts as a match.
        """
        with self._lock:
            is_pinned_host = _agree(self.provider or "", identity.provider or "")
            if not (is_pinned_host and self._is_pinned_model(identity)):
                return False
            self.provider = self.provider or identity.provider
            self.models = models_in([*map(Identity, self.models), identity])
            return True

    def change_to(self, newcomer: Identity) -> str:
        """Describe the change from the pinned model to the given model, for a message."""
        return f"the {self._role} answered as {self._first}, and then as {newcomer}"

    @property
    def _first(self) -> Identity:
        return Identity(next(iter(self.models), None), self.provider)

    def checked(self, request: Request, reply: Reply) -> Reply | Failure:
        """Check that a given reply came from the pinned model and host, and return that reply.

        Return a failure instead if it came from another model or host, or from another model of the
        same study file. An accepted reply's model and host are recorded.
        """
        served = reply.model_version
        if served and served not in self.models and (rival := self._rival_of(served)):
            waiting = IncompleteError(
                f"The server answers as {served}, which is the model of {rival}. Load "
                f"{self._asked} there under a distinct name, and run this again."
            )
            return Failure.stopping(waiting)
        if self.admits(reply.identity):
            return reply
        change = self.change_to(reply.identity)
        if self._is_pinned_model(reply.identity) and not request.provider:
            return Failure(change)  # the request was sent before the host was known
        remedy = _REMEDIES[self._role].format(first=self._first)
        error = InputError(f"Stopped: {change}, whose replies are not kept. {remedy}")
        return Failure.stopping(error)
