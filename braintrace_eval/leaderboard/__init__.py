"""This package makes submissions that anyone can verify, and builds a static site from them."""
