"""MR-RATE: on disk, on the Hub, and its tables."""
