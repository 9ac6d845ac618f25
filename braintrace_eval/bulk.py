"""Making many objects at once, where the cycle collector takes a third of the time for nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def cycle_collector(*, on: bool) -> Iterator[None]:
    was_on = gc.isenabled()
    if on and not was_on and not gc.get_freeze_count():
        # Makes old all that was made meanwhile, which it would else walk once for each generation.
        # Nothing stays frozen: a local model must be collected before its judge is loaded.
        gc.freeze()
        gc.unfreeze()
    (gc.enable if on else gc.disable)()
    try:
        yield
    finally:
        (gc.enable if was_on else gc.disable)()
