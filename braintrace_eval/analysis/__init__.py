"""Statistics over records. Nothing here reads or writes a file."""
