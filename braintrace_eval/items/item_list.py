"""This module loads a whole item list from its file."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from braintrace_eval.config.choices import SplitName
from braintrace_eval.core.errors import InputError, explain, some
from braintrace_eval.core.progress import log
from braintrace_eval.items import cells, columns, open_ms, release, rows
from braintrace_eval.items.instances import Instance, Reference
from braintrace_eval.items.taxonomy import Config
from braintrace_eval.storage.files import MIB, read_bytes, sha256

Origin = Literal["released", "synthetic", "built", "open-ms", "other"]

SPLITS: tuple[str, ...] = get_args(SplitName)
TRAIN, VALIDATION, TEST = SPLITS

# `braintrace build` marks its lists under this key of the parquet metadata.
METADATA_KEY = b"braintrace"
FORMAT_VERSION = 4
_BATCH_ROWS = 200
_SIZE_LIMIT = 256 * MIB


@dataclass(frozen=True)
class ItemList:
    """An item list holds the instances of one file, and notes on its faulty rows."""

    path: Path
    sha256: str
    origin: Origin
    instances: list[Instance]
    patients: set[str]  # includes the patients of excluded rows
    unknown_columns: list[str]
    left_out: dict[str, str]  # item id: why it cannot be scored
    doubts: dict[str, str]  # instance id: why it may be impossible to answer correctly
    split: str = TEST
    # The hashes of all scans of each patient, if the list was built from a user's own scans.
    scan_hashes: dict[str, list[str]] | None = None
    version: int | None = None  # only open-ms has versions
    missing_patients: Sequence[str] = ()  # those without whom open-ms was built

    @property
    def split_files(self) -> dict[str, Path]:
        """Return the paths of this list and of the other splits built with it, by split name."""
        paths = {name: self.path.with_name(Path(release.file_of(name)).name) for name in SPLITS}
        if self.origin not in ("built", "synthetic") or paths.get(self.split) != self.path:
            return {self.split: self.path}
        return {name: path for name, path in paths.items() if path.exists()}

    @property
    def references(self) -> list[Reference]:
        return [instance.reference for instance in self.instances]

    def of(self, configs: Collection[Config]) -> list[Instance]:
        """Return this item list's instances that belong to the given configs."""
        return [instance for instance in self.instances if instance.reference.config in configs]


def is_public(origin: Origin) -> bool:
    """Return whether an item list's origin makes its answers public.

    A list that a lab has built may quote the lab's radiology reports.
    """
    return origin in ("released", "synthetic", open_ms.NAME)


def credit_for(origin: Origin) -> str | None:
    """Return the credit with which an item list's images may be shared, or None if they may not."""
    return open_ms.CREDIT if origin == open_ms.NAME else None


def _read_table(path: Path, content: bytes) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if path.suffix == ".json":
            stored = json.loads(content)
            metadata = {METADATA_KEY: json.dumps(stored["about"])}
            table = pa.Table.from_pylist(stored["rows"], metadata=metadata)
        else:
            table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError):
        if path.suffix == ".json":
            raise InputError(f"{path} is not a whole copy of {open_ms.NAME}.") from None
        raise InputError(f"{path} is not a whole parquet file. Download it again.") from None
    if missing := [name for name in columns.REQUIRED if name not in table.column_names]:
        raise InputError(
            f"{path} lacks the column {', '.join(missing)}. Give a BrainTRACE item list, "
            f"such as {release.FILE} of {release.REPOSITORY}."
        )
    return table


def _rows_of(table: Any, *only: str) -> Iterator[rows.Row]:
    """Yield a table's rows as dictionaries, with only the named columns if any are named.

    Rows are converted in small batches, because a process keeps memory that it has once used.
    """
    names = [name for name in table.column_names if not only or name in only]
    for batch in table.select(names).to_batches(_BATCH_ROWS):
        yield from batch.to_pylist()


def _origin(path: Path, checksum: str, metadata: dict[bytes, bytes]) -> Origin:
    if checksum == release.SHA256:
        return "released"
    if METADATA_KEY not in metadata:
        return "other"
    built = json.loads(metadata[METADATA_KEY])
    if built["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was built by a later braintrace-eval. Upgrade to read it.")
    if open_ms.NAME in built:
        return open_ms.NAME
    return "synthetic" if built["synthetic"] else "built"


def _load(source: str | None, show_columns: Sequence[str]) -> ItemList:
    path, expected = release.locate(source)
    content = read_bytes(path, _SIZE_LIMIT)
    checksum = sha256(content)
    if expected and checksum != expected:
        raise InputError(
            f"The item list's SHA-256 is {checksum}, not the release's {expected}. "
            f"Delete {path.resolve()} and try again."
        )
    table = _read_table(path, content)
    shown = columns.shown(table.column_names, show_columns)
    metadata = table.schema.metadata or {}
    about = json.loads(metadata.get(METADATA_KEY, "{}"))
    public = about.get(open_ms.NAME, {})
    # With patients missing, a track's whole size is unknown. A size of 0 makes any result partial.
    sizes: Counter[Config | None] = Counter()
    for row in () if public.get("missing_patients") else _rows_of(table, "track", "chain_steps"):
        sizes[rows.config_of(row)] += rows.instance_count(row)
    uses = Counter(map(cells.text, table["item_id"].to_pylist()))

    instances, left_out = [], {}
    for number, row in enumerate(_rows_of(table), 1):
        item_id = cells.text(row["item_id"])
        try:
            if item_id and uses[item_id] > 1:
                raise ValueError("two rows have this id")
            instances += rows.parse_row(row, sizes[rows.config_of(row)], shown)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else explain(error)
            left_out[item_id or f"row {number}"] = reason
    doubts = {i.reference.id: why for i in instances if (why := rows.doubt(i.reference))}
    for outcome, faults in (("excluded, so results are partial", left_out), ("kept", doubts)):
        if faults:
            reasons = some((f"{name} ({why})" for name, why in faults.items()), 10, "; ")
            log.warning("Faulty rows in the item list are %s: %s", outcome, reasons)
    if not instances:
        raise InputError(f"{path} holds no item that can be scored.")
    known = columns.KNOWN.union(shown)
    return ItemList(
        path=path,
        sha256=checksum,
        origin=_origin(path, checksum, metadata),
        instances=instances,
        patients=set(map(cells.text, table["patient_id_anon"].to_pylist())),
        unknown_columns=[name for name in table.column_names if name not in known],
        left_out=left_out,
        doubts=doubts,
        split=about.get("split", TEST),
        scan_hashes=about.get("scan_hashes"),
        version=public.get("version"),
        missing_patients=public.get("missing_patients", ()),
    )


def load_items(source: str | None, show_columns: Sequence[str] = ()) -> ItemList:
    """Load an item list from a folder, a parquet file or a Hub id. None loads the release.

    Rows that cannot be scored are excluded with a warning, which makes their track partial.
    `show_columns` names extra columns to show in the prompts.
    """
    import pyarrow as pa

    items = _load(source, show_columns)
    pa.default_memory_pool().release_unused()
    return items


def in_split(items: ItemList, split: str | None, show_columns: Sequence[str] = ()) -> ItemList:
    """Return the named split of an item list, or the list itself if no split is named."""
    if split in (None, items.split):
        return items
    if split not in items.split_files:
        remedy = "" if split == TEST else f" `braintrace build --{split}-share` makes one."
        raise InputError(f"{items.path} has no {split} split.{remedy}")
    return load_items(str(items.split_files[split]), show_columns)
