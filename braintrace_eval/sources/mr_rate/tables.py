"""This module reads MR-RATE's tables of metadata, reports and splits."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from braintrace_eval.core.errors import InputError
from braintrace_eval.storage.files import MIB, read_text
from braintrace_eval.storage.tables import TableRow, read_table

_FILE_LIMIT = 1024 * MIB


def table_files(path: Path, kind: str) -> list[Path]:
    """Return the paths of MR-RATE's CSV files of one kind, such as reports, at or under `path`.

    `path` is one file, the files' folder or the repository. Raises `InputError` if none is found.
    """
    if path.is_file():
        return [path]
    for folder in (path / kind, path, path / "MR-RATE" / kind):
        if files := sorted(f for f in folder.glob(f"*{kind}*.csv") if not f.name.startswith(".")):
            return files
    raise InputError(f"{path} holds no batchNN_{kind}.csv. They come with Forithmus/MR-RATE.")


def rows_of(
    path: Path, kind: str, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[str, TableRow]]:
    """Yield `(place, row)` for each row of MR-RATE's CSV tables of one kind at `path`.

    The place names the file and line. A row has only the `required` and `optional` columns, named
    in lower case. A missing required column raises `InputError`.
    """
    for file in table_files(path, kind):
        text = read_text(file, _FILE_LIMIT)
        for line, row in read_table(text, file, required[:1], only={*required, *optional}):
            if missing := [column for column in required if column not in row]:
                raise InputError(f"{file} lacks the column {', '.join(missing)}.")
            yield f"{file}, line {line}", row
