"""Writes the submission format's JSON Schemas to docs/schemas."""

from pathlib import Path

from braintrace_eval.files import write_json
from braintrace_eval.leaderboard.format import schemas

for name, schema in schemas().items():
    write_json(Path(__file__).parents[1] / "docs" / "schemas" / name, schema)
