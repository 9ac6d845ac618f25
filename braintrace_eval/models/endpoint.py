"""Which server is asked, whether it is on this machine, and which key it may be sent."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Literal
from urllib.parse import parse_qs, quote, urlsplit

from braintrace_eval.errors import InputError
from braintrace_eval.models.providers import OPENAI, PROVIDERS, Provider

Role = Literal["model", "judge"]

RESPONSES = "/responses"

_AZURES_QUERY = re.compile(r"api-version=[\w.-]+")
_AZURES_HOST = re.compile(r".+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_SHORTEST_SECRET = 8  # below this, a key is a placeholder such as EMPTY, and may occur in prose
_URL_FLAGS = {"model": "--base-url", "judge": "--judge-url"}
_IN_PROCESS_FLAGS = {"model": "--backend hf-multimodal", "judge": "--judge-backend hf"}


def without_keys(text: str) -> str:
    """Servers quote a wrong key in their error, and errors are printed and stored."""
    of_providers = (provider.key_variable for provider in PROVIDERS.values())
    for variable in ("BRAINTRACE_MODEL_KEY", "BRAINTRACE_JUDGE_KEY", *of_providers):
        if len(key := os.environ.get(variable, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(key, "[key]")
    return text


@dataclass(frozen=True)
class Endpoint:
    role: Role
    model: str
    url: str | None = None
    provider: Provider = OPENAI

    def __post_init__(self) -> None:
        if self.url is None:
            return
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError(f"The {self.role}'s URL should read like http://localhost:8000/v1.")
        if parts.username or (parts.query and not _AZURES_QUERY.fullmatch(parts.query)):
            raise InputError(
                f"The {self.role}'s URL is recorded, so it cannot hold a login, or any query but "
                f"Azure's api-version. Put the key in {self.key_variable}."
            )
        # lm-eval's own backends take the full path, so users type it.
        url = self.url.partition("?")[0].rstrip("/").removesuffix("/chat/completions")
        for path in self.provider.added_paths:
            url = url.removesuffix(path)
        object.__setattr__(self, "url", f"{url}?{parts.query}" if parts.query else url)

    @property
    def key_variable(self) -> str:
        return f"BRAINTRACE_{self.role.upper()}_KEY"

    @property
    def _given(self) -> str:
        """A provider's variable, such as OPENAI_BASE_URL, can move its address."""
        return self.url or os.environ.get(self.provider.url_variable) or self.provider.url

    @property
    def api_version(self) -> str | None:
        return next(iter(parse_qs(urlsplit(self._given).query).get("api-version", ())), None)

    @property
    def is_azure(self) -> bool:
        return bool(self.api_version or _AZURES_HOST.fullmatch(self.host or ""))

    @property
    def names_responses(self) -> bool:
        """Whether its URL asks for the Responses API."""
        return urlsplit(self._given).path.rstrip("/").endswith(RESPONSES)

    @property
    def address(self) -> str:
        """What a client's paths are added to. Azure's portal shows a host alone."""
        base = self._given.partition("?")[0].rstrip("/").removesuffix(RESPONSES)
        if self.is_azure and not urlsplit(base).path:
            dated = f"deployments/{quote(self.model, safe='')}"
            return f"{base}/openai/{dated if self.api_version else 'v1'}"
        return base

    @property
    def server(self) -> str:
        """Tells servers apart in the caches: its address, or for a provider's own, its name."""
        return self.url or os.environ.get(self.provider.url_variable) or self.provider.name

    @property
    def host(self) -> str | None:
        return urlsplit(self._given).hostname

    @property
    def is_on_this_machine(self) -> bool:
        """By the address alone: any other name could resolve elsewhere later."""
        with suppress(ValueError):
            host = urlsplit(self.server).hostname or ""
            return host == "localhost" or (ip := ip_address(host)).is_loopback or ip.is_unspecified
        return False

    def refuse_if_remote(self) -> None:
        if not self.is_on_this_machine:
            without = ", or use --judge none" if self.role == "judge" else ""
            where = urlsplit(self.server).hostname or self.server
            raise InputError(
                f"The {self.role} {self.model} is at {where}, and --local-only "
                "(BRAINTRACE_LOCAL_ONLY) sends nothing to another machine. Name a server on "
                f"localhost with {_URL_FLAGS[self.role]}, or load it in this process with "
                f"{_IN_PROCESS_FLAGS[self.role]}{without}."
            )

    def _given_key(self) -> str:
        """A provider's own key never goes to a URL that was given to us."""
        own = os.environ.get(self.key_variable, "").strip()
        providers = os.environ.get(self.provider.key_variable, "").strip()
        return own or ("unused" if self.url else providers)

    @property
    def lack_of_key(self) -> str | None:
        """The cause and remedy, if there is no key."""
        if self._given_key():
            return None
        return (
            f"The {self.role} {self.model} needs a key. Set {self.key_variable} or "
            f"{self.provider.key_variable}, or name a server with {_URL_FLAGS[self.role]}"
        )

    def key(self) -> str:
        if lack := self.lack_of_key:
            without = ", or use --judge keywords or --judge none (BRAINTRACE_JUDGE)"
            raise InputError(f"{lack}{without if self.role == 'judge' else ''}.")
        key = self._given_key()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"The {self.role}'s key holds a line break or a non-ASCII character.")
        return key
