"""Stacks are even, so the positions of their slices say nothing about the lesions."""

import numpy as np
import pytest

from braintrace_eval.construct.stacks import Stacks
from braintrace_eval.items import load_items
from tests.support.building import answers
from tests.support.planting import Ball, plant


@pytest.mark.parametrize("seed", range(20))
def test_lesions_are_cut_by_an_even_stack_whenever_one_can(seed):
    rng = np.random.default_rng(seed)
    stacks, lesions = Stacks(60, int(rng.integers(2, 6)), 10), np.zeros((3, 60))
    for lesion, start in zip(lesions, rng.integers(12, 42, 3), strict=True):
        lesion[start : start + rng.integers(1, 6)] = rng.uniform(0.3, 1)
    windows = (range(at, 60, stacks.stride)[:10] for at in range(60))
    is_possible = any(len(w) == 10 and lesions[:, w].any(1).all() for w in windows)
    levels = stacks.levels_cutting(list(lesions), enough=3)
    assert (levels is not None) == is_possible
    assert not levels or (lesions[:, levels].any(1).all() and stacks.holding(levels))


def test_one_lesion_and_three_are_shown_on_equally_spaced_slices(world, build):
    three = [Ball((-28, 10, 21), 12), Ball((28, -20, -3), 12), Ball((25, 30, -14), 12)]
    plant(world.root / "cohort", {"one": [three[:1]], "three": [three]})
    build()
    assert answers("L2.1") == ["1", "3"]
    counts = [q for q, _, _ in load_items("items").instances if q.template == "L2.1"]
    gaps = {tuple(np.diff(sorted(each.level for each in q.view_spec.slices))) for q in counts}
    assert len(gaps) == 1 and set(gaps.pop()) == {8}
