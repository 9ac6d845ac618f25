"""The public list through every command, on a made-up data set in its layout."""

import json
import shutil
from pathlib import Path

import pytest

import brainTRACE
from braintrace_eval.items import load_items, open_ms
from braintrace_eval.sources.open_ms import files
from tests.support.data import read_jsonl
from tests.support.open_ms import FileServer, pin, write_data_set

SCAN = "longitudinal/raw/patient02/study2_FLAIR.nii.gz"
SUBTRACTING = ["--model", "subtraction baseline", "--backend", "function"]
RUN = ["run", "--items", "open-ms", *SUBTRACTING]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return write_data_set(tmp_path_factory.mktemp("published"))


@pytest.fixture(scope="module")
def warm_cache(published, braintrace, tmp_path_factory):
    """A cache with the scans and the list of both patients."""
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch, FileServer(published) as host:
        pin(patch, published)
        patch.setattr(files, "URL", host.url)
        printed = braintrace(*RUN, "--cache", cache, "--out", cache / "run")
    return cache, printed, host.asked


@pytest.fixture
def host(published, warm_cache, tmp_path, monkeypatch):
    """The server of the data set. The user's cache has the built list, but not yet the scans."""
    pin(monkeypatch, published)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BRAINTRACE_CACHE", str(tmp_path / "cache"))
    shutil.copytree(warm_cache[0] / "open-ms/lists", "cache/open-ms/lists")
    shutil.copytree(warm_cache[0] / "evidence", "cache/evidence")
    with FileServer(shutil.copytree(published, tmp_path / "served")) as running:
        monkeypatch.setattr(files, "URL", running.url)
        yield running


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def test_the_first_use_names_the_licence_fetches_each_file_once_and_gives_right_answers(warm_cache):
    cache, printed, asked = warm_cache
    assert "Downloading 13 files" in printed and "CC-BY" in printed
    assert len(asked) == len(set(asked)) == 13
    records = read_jsonl(cache / "run/records.jsonl")
    answers = [(r["reference"]["template"], r["reference"]["gt_value"]) for r in records]
    expected = [("L3.2", "no"), ("L3.2", "yes"), ("L3.9", "increased"), ("L3.9", "stable")]
    assert sorted(answers) == sorted(expected * 4)
    score = summary(cache / "run")["headline"]["closed_broad_parsed"]
    assert score["value"] == 1 and not summary(cache / "run")["partial"]
    info = json.loads((cache / "run/run.json").read_text())
    assert (info["origin"], info["items_version"]) == ("open-ms", open_ms.VERSION)


def test_a_second_use_needs_no_network_and_a_damaged_file_is_fetched_again(host, braintrace):
    braintrace(*RUN, "--out", "a")
    host.asked.clear()
    assert "Downloading" not in braintrace(*RUN, "--out", "b") and not host.asked
    content = bytearray((path := Path("cache/open-ms", SCAN)).read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    braintrace(*RUN, "--out", "c")
    assert host.asked == [SCAN] and summary("c") == summary("a")


def test_a_damaged_list_in_the_cache_is_built_again(host, braintrace):
    (path,) = Path("cache/open-ms/lists").glob("*/*.json")
    whole = path.read_text()
    path.write_text(whole.replace('"gt_value": "yes"', '"gt_value": "no"', 1))
    assert "Building" in braintrace(*RUN, "--out", "a") and path.read_text() == whole


def test_a_broken_download_resumes_with_the_file_that_failed(host, braintrace):
    host.tamper = lambda name, content: content[: 100 if name == SCAN else None]
    printed = braintrace(*RUN, "--out", "a", expect=3)
    assert f"The download of {SCAN} failed" in printed and "again to resume" in printed
    saved = set(host.asked) - {SCAN}
    host.asked.clear()
    host.tamper = lambda name, content: content
    braintrace(*RUN, "--out", "a")
    assert len(saved) == 8 and host.asked[0] == SCAN and saved.isdisjoint(host.asked)


def test_a_changed_byte_on_the_server_is_never_saved(host, braintrace):
    host.tamper = lambda name, content: b"?" + content[1:] if name == SCAN else content
    assert f"{SCAN} arrived with a wrong checksum" in braintrace(*RUN, "--out", "a", expect=2)
    assert not Path("cache/open-ms", SCAN).exists()


def test_with_a_patient_missing_the_result_is_partial_and_needs_the_flag(host, braintrace):
    (host.root / SCAN).unlink()
    printed = braintrace(*RUN, "--out", "a", expect=2)
    assert f"{SCAN} is not on the server" in printed and "--allow-missing" in printed
    braintrace(*RUN, "--allow-missing", "--out", "a")
    assert summary("a")["partial"] and summary("a")["counts"]["instances"] == 8
    assert "it is partial" in braintrace("submit", "a", "--name", "A", "--out", "s", expect=2)
    host.asked.clear()
    braintrace(*RUN, "--allow-missing", "--out", "b")
    braintrace("ablate", "b", "--twins")
    assert not host.asked


@pytest.mark.parametrize("below", ["", "longitudinal", "longitudinal/raw"])
def test_a_local_copy_is_read_in_place_even_with_windows_line_endings(host, braintrace, below):
    for path in [*host.root.rglob("*.txt"), *host.root.rglob("*.csv")]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    braintrace(*RUN, "--scans", host.root / below, "--out", "a")
    assert not host.asked and not Path("cache/open-ms/longitudinal").exists()


def test_a_fault_in_a_local_copy_is_named_and_the_copy_is_left_alone(host, braintrace):
    (host.root / SCAN).write_bytes(b"other")
    printed = braintrace(*RUN, "--scans", host.root, "--out", "a", expect=2)
    assert f"{SCAN} differs from the published file" in printed
    assert (host.root / SCAN).read_bytes() == b"other" and not host.asked


def test_a_wrong_folder_is_refused_unless_it_is_the_variable_for_mr_rate(
    host, braintrace, monkeypatch
):
    assert "is not a copy" in braintrace(*RUN, "--scans", "typo", "--out", "a", expect=2)
    monkeypatch.setenv("BRAINTRACE_SCANS", "hf://datasets/Forithmus/MR-RATE-coreg")
    braintrace(*RUN, "--out", "a")


def test_scans_may_name_a_mirror(host, braintrace, monkeypatch):
    monkeypatch.setattr(files, "URL", "http://127.0.0.1:9")
    braintrace(*RUN, "--scans", host.url, "--out", "a")
    assert len(host.asked) == 13


def test_a_run_and_a_submission_outlive_their_version(host, braintrace, server, monkeypatch):
    asking = ["run", "--items", "open-ms", "--model", "m", "--base-url", server.url]
    braintrace(*asking, "--out", "before")
    Path("before").rename("run")
    braintrace("submit", "run", "--name", "M", "--out", "board/m")
    assert "submitter's own copy" not in braintrace("verify", "board", "--items", "open-ms")

    monkeypatch.setattr(open_ms, "VERSION", open_ms.VERSION + 1)
    shutil.rmtree("cache")
    paid, scores = len(server.requests), summary("run")
    braintrace(*asking, "--out", "run")
    braintrace("score", "run", "--out", "again")
    assert len(server.requests) == paid and summary("again") == summary("run") == scores
    assert "no images" not in braintrace("report", "again")
    assert "submitter's own copy" in braintrace("verify", "board")
    braintrace("leaderboard", "board", "--out", "site")
    assert "item list not confirmed" in Path("site/index.html").read_text()

    copy = Path("board/m/items.json")
    copy.write_text(copy.read_text().replace('"gt_value": "yes"', '"gt_value": "no"', 1))
    assert "items.json was edited" in braintrace("verify", "board", expect=2)


def test_its_pages_give_the_credit_and_neither_a_warning_nor_the_papers_scores(host, braintrace):
    Path("study.yaml").write_text(
        "out: study\nitems: open-ms\nbackend: function\nprotocol: paper\n"
        "models:\n  - model: subtraction baseline\n  - model: guessing baseline\n"
    )
    printed = braintrace("study", "study.yaml")
    run = next(Path("study").rglob("report.html")).parent
    printed += braintrace("report", run)
    printed += braintrace("export", "--items", "open-ms", "--out", "export")
    printed += braintrace(
        "show", load_items(str(run / "items.json")).references[0].id, "--items", "open-ms"
    )
    braintrace("submit", run, "--name", "M", "--out", "board/m")
    braintrace("leaderboard", "board", "--items", "open-ms", "--out", "site")
    pages = [*Path("study").rglob("*.html"), Path("export/NOTICE.txt")]
    assert len(pages) == 5 and all("Lesjak" in page.read_text() for page in pages)
    texts = [path.read_text() for path in [*pages, *Path("site").glob("*.*")]]
    for text in [printed, *texts]:
        assert "GPT-5" not in text
        assert "not share" not in text.lower() and "not be shared" not in text


def test_datasets_and_a_reader_get_the_same_questions(host, braintrace):
    from datasets import load_dataset

    rows = load_dataset("brainTRACE", "broad", split="test", items="open-ms")
    assert rows[0]["image_labels"][0] == "image 1: TP0, day 0, FLAIR, axial"
    assert "CC-BY" in rows.info.license and len(rows) == 16
    assert "question" in braintrace("read", "--items", "open-ms", "--out", "reading")
    assert "open-ms" in braintrace("check", "--items", "open-ms")
    result = brainTRACE.run(lambda given: "A", name="a", items="open-ms", out="a")
    assert {record["id"] for record in read_jsonl(Path(result, "records.jsonl"))} == set(rows["id"])


@pytest.mark.slow
def test_lm_eval_and_inspect_take_the_name(host, server, braintrace, monkeypatch, tmp_path):
    import inspect_ai
    import lm_eval

    from braintrace_eval.plugins.inspect import tasks

    results = lm_eval.simple_evaluate(
        "braintrace",
        f"model=m,base_url={server.url}",
        tasks=["brainTRACE_broad"],
        task_manager=lm_eval.tasks.TaskManager(
            include_defaults=False, metadata={"braintrace": {"items": "open-ms"}}
        ),
    )
    assert results["results"]["brainTRACE_broad"]["alias"].endswith("(open-ms)")
    for name, value in {
        "LOCAL_API_KEY": "x",
        "LOCAL_BASE_URL": server.url,
        "XDG_DATA_HOME": tmp_path,
    }.items():
        monkeypatch.setenv(name, str(value))
    inspect_ai.eval(tasks.broad(items="open-ms"), "openai-api/local/m", display="none")
    braintrace("score", "logs", "--items", "open-ms", "--out", "scored")
    assert summary("scored")["counts"]["instances"] == 16 and len(server.questions) == 32
