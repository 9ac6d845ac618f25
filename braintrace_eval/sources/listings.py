"""The series of each study, kept beside its images, so that a warm start opens no study."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from braintrace_eval.files import sha256, write_atomically
from braintrace_eval.sources.mr_rate.naming import series_at
from braintrace_eval.sources.source import Series


class Listing(NamedTuple):
    root: str  # of the source
    stamp: str
    series: tuple[Series, ...]


def told_apart(found: Sequence[Series]) -> tuple[Series, ...]:
    """The series with unique fingerprints, so that none gets another's picture from the cache."""
    uses = Counter(series.fingerprint for series in found)
    return tuple(
        series._replace(fingerprint=sha256(series.fingerprint + series.path)[:24])
        if uses[series.fingerprint] > 1
        else series
        for series in found
    )


def _from_version_1(path: str, centre: bool, size: int, fingerprint: str, member: Any) -> Series:
    return series_at(path, size, fingerprint)


# A cache may be all that is left of someone's MR-RATE, so the older file is still read.
_CURRENT = "listing-2.json"
_READERS: dict[str, Callable[..., Series]] = {_CURRENT: Series, "listing.json": _from_version_1}


class Listings:
    def __init__(self, cache: Path) -> None:
        self._studies = f"{cache}/studies"

    def recall(self, uid: str) -> Listing | None:
        for name, read in _READERS.items():
            try:
                with open(f"{self._studies}/{uid}/{name}", "rb") as file:
                    root, stamp, rows = json.loads(file.read())
            except (OSError, ValueError):
                continue
            return Listing(root, stamp, told_apart([read(*row) for row in rows]))
        return None

    def keep(self, uid: str, listing: Listing) -> None:
        write_atomically(f"{self._studies}/{uid}/{_CURRENT}", json.dumps(listing), sync=False)
