"""Seeded draws. They order by hash, so no library's random stream can change them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from braintrace_eval.files import sha256
from braintrace_eval.items.instances import Instance


def shuffled(names: Iterable[str], seed: object) -> list[str]:
    return sorted(names, key=lambda name: sha256(f"{seed}:{name}"))


def draw_sample(instances: Sequence[Instance], size: int, seed: int) -> list[Instance]:
    """`size` items of each config, taken from its templates in turn. A case is one item."""
    items: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for _, reference, _ in instances:
        items[reference.config][reference.template].add(reference.item_id)
    chosen: set[str] = set()
    for templates in items.values():
        queues = [shuffled(templates[template], seed) for template in shuffled(templates, seed)]
        chosen.update([item for item in chain(*zip_longest(*queues)) if item][:size])
    return [instance for instance in instances if instance.reference.item_id in chosen]
