"""The factual audit: the prompt, reading a verdict, the trial, and the judges themselves."""
