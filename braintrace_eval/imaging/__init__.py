"""Bytes to voxels to pixels: pure functions that know nothing of items."""
