"""This package reads the item list into typed instances."""

from braintrace_eval.items.instances import Instance, Question, Reference, Rubric, Timepoint
from braintrace_eval.items.item_list import ItemList, load_items
from braintrace_eval.items.sampling import draw_sample, shuffled
from braintrace_eval.items.taxonomy import CONFIGS, Config, as_configs

__all__ = [
    "CONFIGS",
    "Config",
    "Instance",
    "ItemList",
    "Question",
    "Reference",
    "Rubric",
    "Timepoint",
    "as_configs",
    "draw_sample",
    "load_items",
    "shuffled",
]
