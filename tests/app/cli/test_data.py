from dataclasses import replace

import pytest
from fastapi.staticfiles import StaticFiles
from starlette.applications import Starlette
from starlette.routing import Mount

from study.common.corpora import CORPORA, Corpus
from tests.support.cli import sim2human
from tests.support.needs import shared
from tests.support.serving import serving

# The example in FIPS 180-2.
SHA256_OF_ABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
# printf abc | git hash-object --stdin
GIT_ID_OF_ABC = "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The one file of a corpus, on a loopback server."""
    (tmp_path / "letters.csv").write_text("abc")
    with serving(Starlette(routes=[Mount("/", StaticFiles(directory=tmp_path))])) as url:
        corpus = Corpus("p4g", "Letters (Anon., 2020)", url, {"letters.csv": SHA256_OF_ABC})
        monkeypatch.setitem(CORPORA, "p4g", corpus)
        yield tmp_path / "letters.csv"


def test_downloads_a_corpus_once_and_credits_it(published, home):
    first = sim2human("data", "get", "p4g")
    published.unlink()
    second = sim2human("data", "get", "p4g")

    assert (first.status, second.status) == (0, 0)
    assert "Letters (Anon., 2020)" in first.stdout
    assert (home / "data/p4g/letters.csv").read_text() == "abc"


def test_a_damaged_copy_in_the_data_folder_is_replaced(published, home, monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_DATA", str(home / "corpora"))
    copy = home / "corpora/p4g/letters.csv"
    copy.parent.mkdir(parents=True)
    copy.write_text("ab")

    assert sim2human("data", "get", "p4g").status == 0
    assert copy.read_text() == "abc"


def test_a_bad_checksum_leaves_nothing(published, home):
    published.write_text("abd")

    result = sim2human("data", "get", "p4g")

    assert result.status == 1
    assert "did not match its published SHA-256" in result.stderr
    assert list(home.glob("data/*")) == []


def test_a_failed_download_says_where_to_save_the_file_by_hand(published, home):
    published.unlink()

    result = sim2human("data", "get", "p4g")

    assert result.status == 1
    assert "404" in result.stderr
    assert str(home / "data/p4g/letters.csv") in result.stderr
    assert list(home.glob("data/*")) == []


def test_an_unknown_corpus_gets_a_suggestion():
    result = sim2human("data", "get", "P4G")

    assert result.status == 1
    assert "Did you mean 'p4g'?" in result.stderr


@pytest.mark.parametrize(("content", "kept"), [("abc", ["letters.csv", "more.csv"]), ("abd", [])])
def test_a_corpus_with_a_file_pinned_by_its_git_id_arrives_whole_or_not_at_all(
    published, home, monkeypatch, content, kept
):
    published.with_name("more.csv").write_text(content)
    monkeypatch.setitem(
        CORPORA, "p4g", replace(CORPORA["p4g"], git_ids={"more.csv": GIT_ID_OF_ABC})
    )

    result = sim2human("data", "get", "p4g")

    assert result.status == (0 if kept else 1)
    assert sorted(path.name for path in home.glob("data/*/*")) == kept


@pytest.mark.parametrize(("name", "rebuilt"), [("tau2-retail", []), ("tau2-airline", ["db.json"])])
def test_the_pins_match_our_copies_of_tau2_bench_except_the_rebuilt_file(name, rebuilt):
    assert CORPORA[name].wanting(shared(f"data/{name}")) == rebuilt
