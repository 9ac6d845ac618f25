"""Each submission's entry and page, kept between builds so that a build pays only for changes."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

import braintrace_eval
from braintrace_eval.files import digest, sha256, write_atomically
from braintrace_eval.leaderboard.entries import Entry


@cache
def _package_checksum() -> str:
    """A hash of the code and templates, which can change while the version number stays."""
    files = sorted(Path(braintrace_eval.__file__).parent.rglob("*.*"))
    return digest([sha256(file.read_bytes()) for file in files if "__pycache__" not in file.parts])


class EntryCache:
    """Entries and pages on disk. A key holds all that an entry depends on, so none goes stale."""

    def __init__(self, cache: Path, submissions: Path) -> None:
        self.folder = cache / "boards" / sha256(str(submissions.resolve()))[:16]

    @staticmethod
    def key(*inputs: object) -> str:
        return digest(_package_checksum(), *inputs)[:32]

    def page(self, key: str) -> Path:
        return self.folder / f"{key}.html"

    def get(self, key: str) -> Entry | None:
        path = self.folder / f"{key}.json"
        if path.exists() and self.page(key).exists():
            return Entry.model_validate_json(path.read_bytes())
        return None

    def put(self, key: str, entry: Entry) -> None:
        write_atomically(self.folder / f"{key}.json", entry.model_dump_json())

    def keep_only(self, keys: Collection[str]) -> None:
        for path in [*self.folder.glob("*.json"), *self.folder.glob("*.html")]:
            if path.stem not in keys:
                path.unlink()
