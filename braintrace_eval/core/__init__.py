"""Every other package needs these: expected errors, warnings and progress."""
