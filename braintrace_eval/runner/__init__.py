"""This package executes a run: a session locks the run folder, and a pipeline fills it."""
