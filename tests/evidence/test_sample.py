"""Against the authors' renderer, on real scans."""

import numpy as np
import pytest

from tests.support.commands import python
from tests.support.data import fingerprints


@pytest.mark.parametrize("layout", ["zip", "folders", "merged", "patients"])
def test_every_instance_has_the_authors_names_order_and_pixels(shared, sample, tmp_path, layout):
    if layout != "zip":
        python(shared / "sample" / "build.py", tmp_path, "--layout", layout)
    root = sample.scans if layout == "zip" else tmp_path / "mr-rate"
    drawn = {
        id_: [
            [name, *rest]
            for name, rest in zip(shown.image_names, fingerprints(shown.load().images), strict=True)
        ]
        for id_, shown in sample.prepare(
            scans=root, cache=tmp_path / "cache", protocol="paper"
        ).items()
    }
    assert len(drawn) == 34 and drawn == sample.expected


def test_native_volumes_match_the_authors(shared, sample):
    presented = sample.prepare(volumes=True, protocol="paper")
    for id_, expected in np.load(shared / "sample" / "expected" / "volumes.npz").items():
        volume = presented[id_].load().volume
        assert volume.dtype == np.float16
        np.testing.assert_allclose(volume[:, :, 3::8, 5::8, 2::4], expected, atol=2e-3)
    assert presented["case_reasoning_001/step_2"].load().volume.shape == (3, 2, 128, 128, 64)
    assert presented["bulk_v1_L1_1_001"].volume is None


def test_one_scan_stored_two_ways_is_drawn_alike_with_the_lesion_on_the_right(sample):
    presented = sample.prepare(protocol="corrected")
    ras, psr = (np.asarray(presented[f"bulk_v1_L1_1_00{n}"].load().images[0]) for n in (3, 4))
    assert np.array_equal(ras, psr)
    left, right = np.hsplit(ras[160:230, 100:220] == 255, 2)
    assert right.sum() > 5 * left.sum()
