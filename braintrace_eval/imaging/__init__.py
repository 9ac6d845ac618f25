"""This package reads, measures, registers and draws MRI volumes. It knows nothing of items."""
