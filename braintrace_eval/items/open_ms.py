"""This module identifies `open-ms`, the item list that is built from a public data set.

`sources/open_ms` obtains the scans, and `construct/open_ms.py` builds the list.
"""

from pathlib import Path
from typing import Final

from braintrace_eval.items import release

NAME: Final = "open-ms"
# Increase this whenever the same patients give other rows. tests/construct/test_open_ms.py pins
# each version's hash.
VERSION = 1
COPY = "items.json"  # a run folder or a submission keeps its list in this file
CREDIT = (
    "The scans are from Lesjak, Pernuš, Likar and Špiclin (Neuroinformatics, 2016), under the "
    "Creative Commons Attribution licence (CC-BY). The images are resampled, cropped and marked."
)


def is_named_by(source: object) -> bool:
    """Return whether a value of `items` means this list, and not a list in a folder of its name."""
    return source == NAME and not Path(NAME, release.FILE).exists()
