"""`braintrace describe` writes the tables of an item list's design matrix and cohort."""

from pathlib import Path

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.report.publication.design import description
from braintrace_eval.report.publication.files import write_publication
from braintrace_eval.runs.subgroups import subgroups


def describe_items(settings: Settings, metadata: Path | str | None, out: Path) -> None:
    items = open_items(settings)
    groups = subgroups(Path(metadata), items.references) if metadata else {}
    for publication in description(items.references, groups, items.origin):
        write_publication(out, publication)
