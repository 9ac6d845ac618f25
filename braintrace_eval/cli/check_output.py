"""What `braintrace check` prints."""

from collections import Counter
from pathlib import Path

from rich.filesize import decimal

from braintrace_eval.cli.printing import say, share, show_table
from braintrace_eval.errors import IncompleteError, some
from braintrace_eval.files import write_atomically
from braintrace_eval.items import ItemList, release
from braintrace_eval.report.caveats import ORIGINS
from braintrace_eval.report.formats import Cell, Table
from braintrace_eval.settings import Settings
from braintrace_eval.workflows.check import Checked

_FAULTS = {
    "mirrored": "mirrored (the patient's left on the image's left)",
    "wrong_plane": "in the wrong plane",
    "squashed": "squashed",
    "changes_side": "changing side between studies",
}


def show_items(items: ItemList) -> None:
    say(f"{ORIGINS[items.origin]}: {items.path} (SHA-256 {items.sha256[:12]})")
    found: Counter[tuple[str, str]] = Counter(
        (r.config, r.answer_type) for _, r, _ in items.instances
    )
    rows: list[list[Cell]] = [
        [*kind, found[kind], count] for kind, count in release.INSTANCES.items()
    ]
    rows.append(["all", "", found.total(), sum(release.INSTANCES.values())])
    show_table(
        Table("items", "Instances", ["config", "answer type", "here", "in the release"], rows)
    )
    say(f"Rows left out: {len(items.left_out)}. Instances in doubt: {len(items.doubts)}.")
    say(f"Unknown columns, kept and never shown: {', '.join(items.unknown_columns) or 'none'}.")


def show_studies(checked: Checked, settings: Settings) -> None:
    def listing(names: set[str] | list[str]) -> str:
        return f"{len(names):,}" + (f" ({some(sorted(names), 5)})" if names else "")

    layouts = ", ".join(f"{name} ({count:,})" for name, count in checked.layouts.items())
    say(f"\nMR-RATE: {settings.mr_rate or 'not set'}\nLayout: {layouts or 'none found'}")
    say(
        f"Studies: {len(checked.needed):,} needed, {len(checked.present):,} present, "
        f"{len(checked.cached):,} in the cache only, absent {listing(checked.absent)}"
    )
    say(
        "Series that items ask for and studies lack (this is normal): "
        f"{len(checked.absent_series):,}"
    )
    for kind in sorted({series[1:] for series in checked.absent_series}):
        say(
            f"  {' '.join(kind)}: "
            f"{listing([s.study_uid for s in checked.absent_series if s[1:] == kind])}"
        )
    say(f"Instances with no evidence, which count as wrong: {listing(checked.no_evidence)}")
    say(f"Left to read: {decimal(checked.bytes_to_read)} in {checked.files_to_read:,} files")
    for damage in sorted(checked.damage):
        say(f"Damaged: {damage}")
    if (faults := checked.orientation) is not None:
        rows = [
            [text, share(sum(getattr(f, name) for f in faults), len(faults))]
            for name, text in _FAULTS.items()
        ]
        title = f"Protocol paper, on the {len(faults):,} instances whose headers were read"
        show_table(Table("orientation", title, ["with an image", "instances"], rows))


def conclude(checked: Checked, zip_list: Path | None, *, deep: bool) -> None:
    if zip_list:
        write_atomically(zip_list, "".join(f"{path}\n" for path in checked.zips))
        say(f"Wrote {len(checked.zips):,} zips of Forithmus/MR-RATE-coreg to {zip_list}.")
    if checked.obstacle:
        say("\nNext: see to the error below, and check again.")
        raise checked.obstacle
    if checked.damage:
        say("\nNext: delete the damaged files, download them again, and check again.")
        raise IncompleteError(f"{len(checked.damage):,} files are damaged.")
    if deep and checked.cached:
        say(f"--deep could not read the {len(checked.cached):,} studies that only the cache has.")
    if not checked.files_to_read:
        say("\nNext: all is rendered. `braintrace run --model NAME --dry-run` shows a run's size.")
    else:
        say(
            "\nNext: `braintrace render`."
            + ("" if deep else " It finds damaged files, as --deep does.")
        )
