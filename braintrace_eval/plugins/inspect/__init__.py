"""The Inspect tasks. Inspect loads `tasks` through its entry point."""
