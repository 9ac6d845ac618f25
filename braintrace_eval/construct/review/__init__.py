"""A clinician's review: the page that they work in, and the sheets that record it."""
