"""List the providers, and resolve a server's address and the API key that it may receive."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Literal, NamedTuple, Self, get_args
from urllib.parse import parse_qs, quote, urlsplit

from braintrace_eval.config.choices import OWN_BACKEND
from braintrace_eval.config.settings import ModelOptions
from braintrace_eval.core.errors import InputError

Role = Literal["model", "judge"]

RESPONSES = "/responses"
NO_KEY = ""  # as `api_key_env`: the server is not sent BRAINTRACE_MODEL_KEY or BRAINTRACE_JUDGE_KEY

KEY_SETTINGS: dict[Role, str] = {"model": "api_key_env", "judge": "judge_api_key_env"}

_CLIENTS = "braintrace_eval.models.providers"
_AZURE_QUERY = re.compile(r"api-version=[\w.-]+")
_AZURE_HOST = re.compile(r".+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_MIN_SECRET_LENGTH = 8  # below this, a key is a placeholder such as EMPTY, and may occur in prose
_URL_FLAGS = {"model": "--base-url", "judge": "--judge-url"}
_IN_PROCESS_FLAGS = {"model": "--backend hf-multimodal", "judge": "--judge-backend hf"}

_named_variables: set[str] = set()  # that `api_key_env` has named in this process


class Provider(NamedTuple):
    """A provider is a hosted API, described by its default address, key variable and client.

    Classes are named as "module:Class", so that only the SDK in use is imported.
    """

    name: str  # in lower case: its id in `genai-prices`, and its name for --judge-backend
    chat: str
    url: str
    key_variable: str
    url_variable: str
    batch_service: str | None = None
    extra: str | None = None  # this package's extra that installs the SDK of the same name
    added_paths: tuple[str, ...] = ()  # the client appends these, so a URL must not end in them
    refuses_temperature_with_reasoning: bool = False  # on any server
    caches_on_request: bool = False  # if False, the provider may cache any input automatically


# By the name that --backend takes.
PROVIDERS = {
    OWN_BACKEND: Provider(
        name="OpenAI",
        chat=f"{_CLIENTS}.openai_api:OpenAIChat",
        url="https://api.openai.com/v1",
        key_variable="OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        batch_service=f"{_CLIENTS}.openai_api:OpenAIBatches",
    ),
    "anthropic": Provider(
        name="Anthropic",
        chat=f"{_CLIENTS}.anthropic_api:AnthropicChat",
        url="https://api.anthropic.com",
        key_variable="ANTHROPIC_API_KEY",
        url_variable="ANTHROPIC_BASE_URL",
        batch_service=f"{_CLIENTS}.anthropic_api:AnthropicBatches",
        extra="anthropic",
        added_paths=("/messages", "/v1"),
        refuses_temperature_with_reasoning=True,
        caches_on_request=True,
    ),
}
OPENAI = PROVIDERS[OWN_BACKEND]


def is_local_url(url: str) -> bool:
    """Tell whether a URL's host is `localhost`, or a loopback or unspecified address.

    No other host name is looked up, because it could resolve to another machine later.
    """
    with suppress(ValueError):
        host = urlsplit(url).hostname or ""
        return host == "localhost" or (ip := ip_address(host)).is_loopback or ip.is_unspecified
    return False


def backend_of_judge(name: str) -> str:
    """Convert a hosted provider's `--judge-backend` name to its `--backend` name.

    The result is a key of `PROVIDERS`. Any other name raises `InputError`.
    """
    backends = {provider.name.lower(): backend for backend, provider in PROVIDERS.items()}
    if name not in backends:
        raise InputError(
            f"Unknown --judge-backend {name!r}. Choose {', '.join(backends)}, hf or vllm."
        )
    return backends[name]


def default_key_variable(role: Role) -> str:
    return f"BRAINTRACE_{role.upper()}_KEY"


def without_keys(text: str) -> str:
    """Replace the API keys in a text with "[key]", using the keys in known environment variables.

    Servers quote a wrong key in their errors, and errors are printed and stored. A key of fewer
    than 8 characters is a placeholder, and is not replaced.
    """
    of_providers = (provider.key_variable for provider in PROVIDERS.values())
    of_roles = map(default_key_variable, get_args(Role))
    for variable in (*of_roles, *of_providers, *_named_variables):
        if len(key := os.environ.get(variable, "").strip()) >= _MIN_SECRET_LENGTH:
            text = text.replace(key, "[key]")
    return text


@dataclass(frozen=True)
class Endpoint:
    """An endpoint identifies a model or a judge on a server, and selects the API key for it."""

    role: Role
    model: str
    url: str | None = None
    provider: Provider = OPENAI
    api_key_env: str | None = None

    @classmethod
    def of(cls, options: ModelOptions, role: Role = "model") -> Self | None:
        """Return the endpoint for a model's options, or None for a function or lm-eval backend."""
        if provider := PROVIDERS.get(options.backend):
            return cls(role, options.model, options.base_url, provider, options.api_key_env)
        return None

    def __post_init__(self) -> None:
        if self.api_key_env:
            _named_variables.add(self.api_key_env)
        if self.url is None:
            return
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError(
                f"The {self.role}'s URL is not valid. Write it like http://localhost:8000/v1."
            )
        if parts.username or (parts.query and not _AZURE_QUERY.fullmatch(parts.query)):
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
        return self.api_key_env or default_key_variable(self.role)

    @property
    def _resolved_url(self) -> str:
        """Return the server's URL from the setting, the environment or the provider's default.

        The environment variable is the provider's, such as OPENAI_BASE_URL.
        """
        return self.url or os.environ.get(self.provider.url_variable) or self.provider.url

    @property
    def api_version(self) -> str | None:
        return next(iter(parse_qs(urlsplit(self._resolved_url).query).get("api-version", ())), None)

    @property
    def is_azure(self) -> bool:
        return bool(self.api_version or _AZURE_HOST.fullmatch(self.host or ""))

    @property
    def names_responses(self) -> bool:
        """Tell whether the URL's path selects OpenAI's Responses API."""
        return urlsplit(self._resolved_url).path.rstrip("/").endswith(RESPONSES)

    @property
    def address(self) -> str:
        """Return the base URL to which the client appends its request paths.

        Azure's portal shows only a host, so the rest of an Azure URL is added here.
        """
        base = self._resolved_url.partition("?")[0].rstrip("/").removesuffix(RESPONSES)
        if self.is_azure and not urlsplit(base).path:
            dated = f"deployments/{quote(self.model, safe='')}"
            return f"{base}/openai/{dated if self.api_version else 'v1'}"
        return base

    @property
    def server(self) -> str:
        """Return the string that identifies this server in cache keys.

        This is the URL, or the provider's name if the provider's default address is used.
        """
        return self.url or os.environ.get(self.provider.url_variable) or self.provider.name

    @property
    def host(self) -> str | None:
        return urlsplit(self._resolved_url).hostname

    @property
    def origin(self) -> str:
        """Return the URL's scheme, host and port. URLs with the same origin may share a key."""
        parts = urlsplit(self._resolved_url)
        return f"{parts.scheme}://{parts.netloc.lower()}"

    @property
    def is_on_this_machine(self) -> bool:
        return is_local_url(self.server)

    def refuse_if_remote(self) -> None:
        """Enforce `--local-only`: raise `InputError` unless this server has a local address."""
        if not self.is_on_this_machine:
            without = ", or use --judge none" if self.role == "judge" else ""
            where = urlsplit(self.server).hostname or self.server
            raise InputError(
                f"The {self.role} {self.model} is at {where}, and --local-only "
                "(BRAINTRACE_LOCAL_ONLY) sends nothing to another machine. Name a server on "
                f"localhost with {_URL_FLAGS[self.role]}, or load it in this process with "
                f"{_IN_PROCESS_FLAGS[self.role]}{without}."
            )

    def _selected_key(self) -> str:
        """Choose the API key from the environment, or return "" if there is none.

        A provider's key, such as OPENAI_API_KEY, is never sent by default to a URL that the user
        has named. Without a key of its own, such a server gets the placeholder "unused".
        """
        own = "" if self.api_key_env == NO_KEY else os.environ.get(self.key_variable, "").strip()
        if own or self.api_key_env:
            return own
        return "unused" if self.url else os.environ.get(self.provider.key_variable, "").strip()

    @property
    def missing_key_message(self) -> str | None:
        """Return a message that says how to set the missing API key, or None if there is a key."""
        if self._selected_key():
            return None
        variables = [self.key_variable] if self.api_key_env != NO_KEY else []
        variables += [] if self.api_key_env else [self.provider.key_variable]
        elsewhere = "" if self.url else f", or name a server with {_URL_FLAGS[self.role]}"
        return f"The {self.role} {self.model} needs a key. Set {' or '.join(variables)}{elsewhere}"

    def key(self) -> str:
        """Return this endpoint's API key, or raise `InputError` if it is missing or malformed."""
        if lack := self.missing_key_message:
            without = ", or use --judge keywords or --judge none (BRAINTRACE_JUDGE)"
            raise InputError(f"{lack}{without if self.role == 'judge' else ''}.")
        key = self._selected_key()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"The {self.role}'s key holds a line break or a non-ASCII character.")
        return key
