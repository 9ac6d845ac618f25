"""Time how long the viewer takes to return a slice of a volume that it has already loaded."""

import json
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np

from braintrace_eval.config.settings import Settings
from braintrace_eval.evidence import Evidence
from braintrace_eval.evidence.viewer.tool import TOOL_NAME, view_asked_for
from braintrace_eval.evidence.viewer.volumes import ViewerVolumes
from braintrace_eval.items import Question, Timepoint
from braintrace_eval.sources.source import ANY_PLANE

SPACING_OF_SHAPE = {
    (512, 512, 20): (0.45, 0.45, 6.5),
    (256, 256, 176): (1, 1, 1),
    (512, 512, 160): (0.5, 0.5, 1),
}
VIEWS = 30  # in each plane


def _milliseconds(folder: Path) -> list[float]:
    settings = Settings(scans=str(folder / "scans.csv"), cache=folder / "cache", mode="viewer")
    study = (Timepoint(0, "p_s", "TP0", None),)
    question = Question("q", "q", None, "p", "L1.3", "?", (), (), study, (), (), "full_3d_volume")
    evidence = Evidence(settings, [question])
    offered, volumes, times = (
        evidence.plan_available([question])["q"].viewable,
        ViewerVolumes(evidence),
        [],
    )
    assert offered
    for plane in ANY_PLANE:
        for position in np.linspace(0, 1, VIEWS):
            call = {"study": "TP0", "sequence": "flair", "plane": plane, "position": position}
            start = time.perf_counter()
            volumes.image(view_asked_for(offered, TOOL_NAME, json.dumps(call)))
            times.append(1000 * (time.perf_counter() - start))
    return times


def main() -> None:
    for shape, spacing in SPACING_OF_SHAPE.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            voxels = np.random.default_rng(0).normal(400, 80, shape).astype(np.float32)
            nib.save(nib.Nifti1Image(voxels, np.diag([*spacing, 1])), folder / "scan.nii.gz")
            (folder / "scans.csv").write_text("patient,study,sequence,path\np,s,FLAIR,scan.nii.gz")
            first, *others = _milliseconds(folder)
        print(
            f"{shape}: {first:.0f} ms with loading; then a median of {np.median(others):.0f} ms, "
            f"and at most {max(others):.0f} ms."
        )


if __name__ == "__main__":
    main()
