"""This package has the Inspect tasks. Inspect loads `tasks` through an entry point."""
