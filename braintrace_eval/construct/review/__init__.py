"""This package supports a clinician's review of items, with a web page and decision sheets."""
