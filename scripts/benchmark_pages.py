"""Time opening and filtering the report and the comparison page of full-size runs, in Chromium."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import stand_in_scans
from measuring import braintrace
from playwright.sync_api import Page, sync_playwright
from stand_in_items import write_items
from stand_in_submissions import stand_in_run

from braintrace_eval.items import load_items
from braintrace_eval.runs import RunFolder

_TIME_ONE_CHANGE = """async ([name, value]) => {
    const control = document.querySelector(`[name=${name}]`), start = performance.now();
    control.value = value;
    control.dispatchEvent(new Event("input", {bubbles: true}));
    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
    return performance.now() - start;
}"""
_CHANGES = (
    ("search", "l"),
    ("search", "left lesion"),
    ("search", ""),
    ("figure", "open_broad"),
    ("template", "L3.6"),
    ("figure", ""),
)


def _measure(page: Page, path: Path) -> None:
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector(".item")
    usable = time.perf_counter() - start
    times = [page.evaluate(_TIME_ONE_CHANGE, change) for change in _CHANGES]
    print(
        f"{path.name}, {path.stat().st_size / 1e6:.0f} MB: usable after {usable:.1f} s; "
        f"a change of filter takes {', '.join(f'{each:.0f}' for each in times)} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        root = Path(temporary)
        stand_in_scans.use_places_under(root)
        uids = write_items(root / "items")
        stand_in_scans.write_mr_rate(root / "mr", uids, stand_in_scans.tiny_studies(1))
        folders = [root / f"run-{number}" for number in range(runs)]
        for seed, folder in enumerate(folders):
            run = stand_in_run(load_items(str(root / "items")), 0.3 + seed / 50, seed)
            RunFolder(folder).finish(run.info, run.records, {})
        braintrace("report", folders[0])
        against = ("--baseline", folders[0])
        compared = braintrace("compare", *folders, *against, "--out", root / "comparison")
        print(f"Comparing {runs} runs: {compared}")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for path in (folders[0] / "report.html", root / "comparison" / "index.html"):
            _measure(browser.new_page(), path)


if __name__ == "__main__":
    main()
