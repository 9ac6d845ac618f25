"""Warnings and progress bars, on standard error."""

import logging
from typing import Any

log = logging.getLogger("braintrace")


def progress(description: str, total: int, unit: str, *, show: bool = True) -> Any:
    from tqdm.auto import tqdm

    return tqdm(
        desc=description, total=total, unit=unit, mininterval=1, disable=not (show and total)
    )
