"""This module builds the site from a folder of submissions, one submission at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from braintrace_eval.analysis.probing import ProbedJudge
from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.core.progress import progress
from braintrace_eval.items import ItemList
from braintrace_eval.leaderboard.entries import EntryCache, VerifiedEntry, entry_of
from braintrace_eval.leaderboard.format import slug
from braintrace_eval.leaderboard.judge_of_record import JudgeOfRecord
from braintrace_eval.leaderboard.reading import Submission, find_submissions, read_submission
from braintrace_eval.leaderboard.site import About, Listed, Rejected, write_model_page, write_site
from braintrace_eval.leaderboard.verify import ItemLists, rejection, verify


class _RejectedError(Exception):
    """A submission is at fault, and not the judge, the verdict store or the disk."""


@contextmanager
def _rejecting_on_error() -> Iterator[None]:
    """Treat any error inside the block as a reason to reject the submission.

    The error is raised again as a `_RejectedError`.
    """
    try:
        yield
    except InputError as error:
        raise _RejectedError(str(error)) from None
    except Exception as error:  # untrusted data can trip any parser, and must not end the build
        raise _RejectedError(f"it cannot be read ({type(error).__name__})") from None


@dataclass
class BuiltSite:
    listed: list[Listed] = field(default_factory=list)
    rejected: dict[Path, str] = field(default_factory=dict)  # with the cause


class _Builder:
    def __init__(self, root: Path, cache: EntryCache, judge: JudgeOfRecord | None) -> None:
        self._root, self._cache, self._judge = root, cache, judge
        self._folder_of: dict[str, Path] = {}  # by slug

    def _key(self, submission: Submission, items: ItemList, probes: ProbedJudge | None) -> str:
        content = submission.checksum, items.path.parent == submission.path
        if not (self._judge and probes):
            return self._cache.key(content)
        store = self._judge.store
        verdicts = store.folder.name, store.checksum(slug(submission.manifest))
        return self._cache.key(content, verdicts, probes.as_json())

    def _build_entry(
        self, submission: Submission, items: ItemList, probes: ProbedJudge | None
    ) -> tuple[VerifiedEntry, str]:
        """Verify and judge a submission, write its page, and return its entry and cache key.

        The entry is cached unless a verdict is pending.
        """
        with _rejecting_on_error():
            verified = verify(submission, items)
        name = slug(submission.manifest)
        of_record = self._judge.judged(verified.run, name) if self._judge else None
        entry = entry_of(verified, items, of_record, probes.done_badly if probes else ())
        key = self._key(submission, items, probes)
        write_model_page(self._cache.page(key), of_record or verified.run, entry, probes)
        if not entry.pending:
            self._cache.put(key, entry)
        return entry, key

    def listed(self, folder: Path, lists: ItemLists) -> Listed:
        """Return the entry and the page of the submission in a folder, from the cache if possible.

        Raise `_RejectedError` if the submission is invalid, or duplicates an earlier one.
        """
        with _rejecting_on_error():
            submission = read_submission(folder, self._root)
            items, name = lists.of(submission), slug(submission.manifest)
            if name in self._folder_of:
                verify(submission, items)  # for a broken copy, report the damage instead
                raise InputError(
                    f"it and {self._folder_of[name]} have the same model and settings; keep one"
                )
        probes = self._judge.probe(items) if self._judge else None
        key = self._key(submission, items, probes)
        if not (entry := self._cache.get(key)):
            entry, key = self._build_entry(submission, items, probes)
        self._folder_of[name] = folder
        return Listed(entry, self._cache.page(key))


def _public_rejections(rejected: dict[Path, str], root: Path) -> list[Rejected]:
    """Convert rejected folders and their causes to the site's list, with `root` removed."""
    return [
        Rejected(
            submission=folder.name if folder == root else folder.relative_to(root).as_posix(),
            cause=cause.replace(f"{root}/", "").rstrip("."),
        )
        for folder, cause in rejected.items()
    ]


def build_board(
    root: Path,
    site: Path,
    item_sources: Sequence[str | None],
    cache: Path,
    judge: JudgeOfRecord | None = None,
    *,
    skip_rejected: bool = False,
    repository: str | None = None,
) -> BuiltSite:
    """Verify the submissions in `root`, and write the leaderboard's site to `site`.

    Return the listed and the rejected submissions. If a submission is rejected, raise `InputError`
    and leave the site unchanged, unless `skip_rejected` is set.
    """
    if repository and not repository.startswith(("https://", "http://")):
        raise InputError("--repository takes a web address, such as https://github.com/OWNER/REPO.")
    folders, built = list(find_submissions(root)), BuiltSite()
    lists, entries = ItemLists(item_sources, folders), EntryCache(cache, root)
    builder = _Builder(root, entries, judge)
    entries.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(entries.folder / ".lock"):
        spent = judge.describe if judge else None
        with progress({"Submissions": len(folders)}, spent) as shown:
            for folder in folders:
                try:
                    built.listed.append(builder.listed(folder, lists))
                except _RejectedError as error:
                    built.rejected[folder] = str(error)
                shown.advance("Submissions")
        if built.rejected and not skip_rejected:
            causes = [rejection(folder, cause) for folder, cause in built.rejected.items()]
            raise InputError("\n".join([*causes, "--skip-rejected builds the site without these."]))
        about = About(judge, _public_rejections(built.rejected, root), repository)
        write_site(site, built.listed, about)
        entries.keep_only({each.page.stem for each in built.listed})
    return built


def require_judged(built: BuiltSite, judge: JudgeOfRecord) -> None:
    """Raise `IncompleteError` if any verdict of the leaderboard's judge is still pending.

    This covers the built site's submissions and the judge's trial.
    """
    waiting = [each.entry for each in built.listed if each.entry.pending]
    probes = sum(each.pending for each in judge.probes.values())
    if waiting or probes:
        cause = judge.stop or "The judge gave no usable verdict on them. Run this again."
        raise IncompleteError(
            f"Verdicts are pending: {sum(entry.pending for entry in waiting):,} in "
            f"{len(waiting):,} of {len(built.listed):,} submissions, and {probes:,} in the "
            f"judge's trial. The site shows them as pending. {cause}"
        )
