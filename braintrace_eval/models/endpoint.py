"""Which server is asked, and which key it may be sent."""

import os
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from braintrace_eval.errors import InputError

Role = Literal["model", "judge"]

OPENAI = "OpenAI"

_KEY_VARIABLES = ("BRAINTRACE_MODEL_KEY", "BRAINTRACE_JUDGE_KEY", "OPENAI_API_KEY")
_SHORTEST_SECRET = 8  # below this, a key is a placeholder such as EMPTY, and may occur in prose


def without_keys(text: str) -> str:
    """Servers quote a wrong key in their error, and errors are printed and stored."""
    for variable in _KEY_VARIABLES:
        if len(key := os.environ.get(variable, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(key, "[key]")
    return text


@dataclass(frozen=True)
class Endpoint:
    role: Role
    model: str
    url: str | None = None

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
        if parts.username or parts.query:
            raise InputError(
                f"The {self.role}'s URL is recorded, so it cannot hold a login or a query. "
                f"Put the key in {self.key_variable}."
            )
        # lm-eval's own backends take the full path, so users type it.
        object.__setattr__(self, "url", self.url.rstrip("/").removesuffix("/chat/completions"))

    @property
    def key_variable(self) -> str:
        return f"BRAINTRACE_{self.role.upper()}_KEY"

    @property
    def server(self) -> str:
        """Tells servers apart; the `openai` client honours OPENAI_BASE_URL."""
        return self.url or os.environ.get("OPENAI_BASE_URL") or OPENAI

    def _given_key(self) -> str:
        """OPENAI_API_KEY never goes to a URL that was given to us."""
        own = os.environ.get(self.key_variable, "").strip()
        return own or ("unused" if self.url else os.environ.get("OPENAI_API_KEY", "").strip())

    @property
    def lacks_key(self) -> bool:
        return not self._given_key()

    def key(self) -> str:
        key = self._given_key()
        if not key:
            other = (
                "a server with --judge-url, or use --judge keywords or --judge none "
                "(BRAINTRACE_JUDGE)"
                if self.role == "judge"
                else "a server with --base-url"
            )
            raise InputError(
                f"The {self.role} {self.model} needs a key. "
                f"Set {self.key_variable} or OPENAI_API_KEY, or name {other}."
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"The {self.role}'s key holds a line break or a non-ASCII character.")
        return key
