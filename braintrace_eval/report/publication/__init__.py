"""A paper's results section: tables as LaTeX, Markdown and CSV, and figures."""
