"""A run: the session that holds its folder, and the pipeline that fills it."""
