"""Where scans lie, and what each series is. A new layout is a `Source`, named in `open_source`."""

import os
from pathlib import Path

from braintrace_eval.sources.own import open_own_scans
from braintrace_eval.sources.source import Source


def open_source(address: str, cache: Path) -> Source:
    if "://" in address:
        from braintrace_eval.sources.mr_rate.hub import HubSource

        return HubSource(address, cache / "hub")
    from braintrace_eval.sources.mr_rate.disk import DiskSource

    return open_own_scans(Path(os.path.abspath(address)), cache) or DiskSource(address)
