"""This package computes statistics over records. Nothing here reads or writes a file."""
