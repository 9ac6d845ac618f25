"""Where scans lie, and what each series is."""
