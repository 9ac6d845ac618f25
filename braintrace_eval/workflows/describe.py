"""`braintrace describe` writes the tables of an item list's design matrix and cohort."""

from pathlib import Path

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.report.publication.design import description
from braintrace_eval.report.publication.files import by_file, write_tables
from braintrace_eval.runs.subgroups import subgroups


def describe_items(settings: Settings, metadata: Path | str | None, out: Path) -> None:
    items = open_items(settings)
    groups = subgroups(Path(metadata), items.references) if metadata else {}
    questions = [instance.question for instance in items.instances]
    for tables in by_file(description(items.references, questions, groups, items.origin)).values():
        write_tables(out, tables)
