"""The viewer, with which a model chooses its own slices. Its mode is the runner's."""
