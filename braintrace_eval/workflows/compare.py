"""`braintrace compare`: from run folders to a paper's tables and figures, and a page."""

from collections.abc import Sequence
from pathlib import Path

from braintrace_eval.errors import InputError
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.comparison_page import write_comparison_page, write_differing
from braintrace_eval.report.pair_tables import PAIR_TABLES, notes_on, pair_tables, with_remarks
from braintrace_eval.report.publication.ablations import ablation_results
from braintrace_eval.report.publication.files import write_pair_table, write_publication
from braintrace_eval.report.publication.plots import PLOTS, write_plots
from braintrace_eval.report.publication.results import BREAKDOWNS, breakdown, headline_results
from braintrace_eval.runs import RunFolder

PAGE = "index.html"


def _comparison(paths: Sequence[Path], baseline: Path | None, *, shareable: bool) -> Comparison:
    if baseline:  # it goes first, whether or not it is also among the others
        paths = [baseline, *(path for path in paths if path.resolve() != baseline.resolve())]
    if len(paths) < 2:
        raise InputError("Give two or more run folders.")
    runs = [RunFolder(path).load() for path in paths]
    comparison = Comparison(runs, runs[0] if baseline else None, shareable=shareable)
    if not comparison.tests:
        raise InputError("These runs share no figure with finished instances in common.")
    return comparison


def compare(
    paths: Sequence[Path], baseline: Path | None, out: Path | None, *, shareable: bool
) -> Comparison:
    comparison = _comparison(paths, baseline, shareable=shareable)
    if out is None:
        return comparison
    publications = [
        headline_results(comparison),
        *(breakdown(comparison, file) for file in BREAKDOWNS),
        ablation_results(comparison),
    ]
    # What an earlier comparison wrote, and this one has no data for, must not pass for this one's.
    tables = [*PAIR_TABLES, *(each.name for each in publications)]
    for names, suffixes in ((tables, ("md", "csv", "tex")), (PLOTS, ("pdf", "png"))):
        for stale in (out / f"{name}.{suffix}" for name in names for suffix in suffixes):
            stale.unlink(missing_ok=True)

    for table in pair_tables(comparison):
        write_pair_table(out, table, notes_on(table, comparison), with_remarks(table, comparison))
    publications = [each for each in publications if each.tables]
    for publication in publications:
        write_publication(out, publication)
    write_differing(out, comparison)
    write_comparison_page(out / PAGE, comparison, publications, write_plots(out, comparison))
    return comparison
