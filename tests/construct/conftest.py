import nibabel as nib
import pytest

from tests.support.planting import Ball, plant


@pytest.fixture
def build(world, braintrace):
    def run(*flags, scans="cohort/scans.csv", expect=0):
        return braintrace("build", "--scans", scans, "--out", "items", *flags, expect=expect)

    return run


@pytest.fixture(scope="session")
def real_brain(shared):
    """A FLAIR with few lesions of its own, in voxels of 2 mm."""
    anat = shared / "sample/bids/sub-07/ses-01/anat"
    return nib.load(anat / "sub-07_ses-01_FLAIR.nii.gz").slicer[::2, ::2, ::2]


@pytest.fixture(scope="session")
def two_patients(tmp_path_factory):
    patients = {
        "a": [[Ball((-30, 12, 26), size)] for size in (14, 24)],
        "b": [[Ball((30, 0, -14), 14)]],
    }
    return plant(tmp_path_factory.mktemp("cohort"), patients)


@pytest.fixture
def reviewed_build(world, braintrace, two_patients):
    """Builds again, into a folder that has been built once."""

    def run(*flags, expect=0):
        places = ["--scans", two_patients, "--cache", two_patients.parent / "cache"]
        return braintrace("build", *places, "--out", "items", *flags, expect=expect)

    run()
    return run
