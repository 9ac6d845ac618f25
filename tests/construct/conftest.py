import nibabel as nib
import pytest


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
