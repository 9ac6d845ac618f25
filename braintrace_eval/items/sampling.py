"""This module draws seeded samples.

It sorts by hash, so a change to a library's random number generator cannot change a sample.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest

from braintrace_eval.items.instances import Instance
from braintrace_eval.storage.files import sha256


def shuffled(names: Iterable[str], seed: object) -> list[str]:
    """Return the given names in a pseudo-random order that the seed determines."""
    return sorted(names, key=lambda name: sha256(f"{seed}:{name}"))


def taken_in_turn(groups: Mapping[str, Iterable[str]], size: int, seed: int) -> list[str]:
    """Return up to `size` names from groups of names, taking one from each group in turn.

    The seed shuffles the groups, and the names in each group.
    """
    queues = [shuffled(groups[group], seed) for group in shuffled(groups, seed)]
    return [name for name in chain(*zip_longest(*queues)) if name][:size]


def draw_sample(instances: Sequence[Instance], size: int, seed: int) -> list[Instance]:
    """Return a seeded sample of the given instances, with up to `size` items from each config.

    Each config's sample is spread evenly over its templates. A case counts as one item, and keeps
    all its steps.
    """
    items: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for _, reference, _ in instances:
        items[reference.config][reference.template].add(reference.item_id)
    chosen: set[str] = set()
    for templates in items.values():
        chosen.update(taken_in_turn(templates, size, seed))
    return [instance for instance in instances if instance.reference.item_id in chosen]
