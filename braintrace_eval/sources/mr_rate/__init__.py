"""This package reads MR-RATE: its scans, on disk or on the Hub, and its tables."""
