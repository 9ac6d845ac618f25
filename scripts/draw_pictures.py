"""Draw the manual's pictures from the demo's phantom. Chromium must be on PATH."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Image
from nibabel.orientations import axcodes2ornt, ornt_transform
from PIL import Image
from playwright.sync_api import sync_playwright

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.phantom import anatomy, histories
from braintrace_eval.evidence.protocols import PROTOCOLS
from braintrace_eval.imaging.contact_sheet import contact_sheet
from braintrace_eval.imaging.nifti import read_volume
from braintrace_eval.imaging.slices import Cut
from braintrace_eval.workflows.demo import demo
from braintrace_eval.workflows.inputs import make_reading

DOCS = Path(__file__).parents[1] / "docs" / "images"
COLUMNS = (("LAS", "axial"), ("RAS", "axial"), ("PSR", "axial"), ("LAS", "coronal"))


def protocols_picture() -> Image.Image:
    patient, rng = histories.history(1, 0), np.random.default_rng(0)
    visit = patient.visits[0]
    labels = anatomy.tissues(anatomy.head(patient, rng), patient, visit)
    flair = anatomy.contrasts(labels, patient, visit, rng)["flair"]
    scan, tiles = Nifti1Image(flair, np.diag([*anatomy.SPACING, 1])), []
    for name, protocol in PROTOCOLS.items():
        for storage, plane in COLUMNS:
            stored = scan.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(storage)))
            ((_, pixels),) = protocol.draw(read_volume(stored.to_bytes()), [Cut(plane)])
            tiles.append((f"{name}: {plane}\nfile stored {storage}", Image.fromarray(pixels)))
    return contact_sheet(f"One synthetic scan, with a mass on the patient's {patient.side}", tiles)


def page_pictures() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        made = demo(Path(folder), "corrected", None)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, address, height in (
            ("report", (made.run.path / "report.html").as_uri(), 1040),
            ("review", f"{(made.items / 'review.html').as_uri()}#template=L4.1", 760),
        ):
            page = browser.new_page(viewport={"width": 1180, "height": height})
            page.goto(address)
            page.screenshot(path=DOCS / f"{name}.png")
        places = {"items": made.items, "scans": made.scans, "cache": Path(folder, "cache")}
        make_reading(Settings.resolve(**places, sample=4), ["3D"], Path(folder, "reading"))
        page.goto(Path(folder, "reading", "index.html").as_uri())
        page.get_by_label("Your full name").fill("Reader 1")
        page.get_by_role("button", name="Begin").click()
        page.screenshot(path=DOCS / "reading.png")


if __name__ == "__main__":
    protocols_picture().save(DOCS / "protocols.png")
    page_pictures()
