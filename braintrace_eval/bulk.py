"""Making many objects at once, where the cycle collector takes a third of the time for nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def cycle_collector(*, on: bool) -> Iterator[None]:
    was_on = gc.isenabled()
    # Else its first act would be to walk, once for each generation, all that was made meanwhile.
    sets_aside = on and not was_on and not gc.get_freeze_count()
    if sets_aside:
        gc.freeze()
    (gc.enable if on else gc.disable)()
    try:
        yield
    finally:
        (gc.enable if was_on else gc.disable)()
        if sets_aside:
            gc.unfreeze()
