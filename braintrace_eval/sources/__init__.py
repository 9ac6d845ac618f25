"""This package finds scans and identifies each MRI series.

To add a data layout, write a `Source` and name it in `open_source`.
"""

import os
from pathlib import Path

from braintrace_eval.sources.own import open_own_scans
from braintrace_eval.sources.source import Source


def open_source(address: str, cache: Path) -> Source:
    """Open the scans at an address: a user's own cohort, or MR-RATE on disk or on the Hub."""
    if "://" in address:
        from braintrace_eval.sources.mr_rate.hub import HubSource

        return HubSource(address, cache / "hub")
    from braintrace_eval.sources.mr_rate.disk import DiskSource

    return open_own_scans(Path(os.path.abspath(address)), cache) or DiskSource(address)
