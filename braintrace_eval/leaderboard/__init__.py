"""Submissions that anyone can verify, and the static site built from them."""
