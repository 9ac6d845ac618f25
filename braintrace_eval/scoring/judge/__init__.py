"""Grade open-ended answers with a judge: its prompt, its findings, its trial and its backends."""
