"""This package writes a paper's results: tables as LaTeX, Markdown and CSV, and plots."""
