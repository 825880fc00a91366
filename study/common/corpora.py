"""Public corpora: where they come from, and proof that a copy is the real one."""

import csv
import hashlib
import os
import shutil
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from study.common.errors import UserError, suggest
from study.common.files import file_digest


def data_folder() -> Path:
    home = os.environ.get("SIM2HUMAN_HOME") or "~/.sim2human"
    return Path(os.environ.get("SIM2HUMAN_DATA") or f"{home}/data").expanduser().resolve()


@dataclass(frozen=True)
class Corpus:
    name: str
    credit: str
    address: str
    sha256: dict[str, str]
    # For a file whose SHA-256 we have not seen: its id in the pinned commit's tree.
    git_ids: dict[str, str] = field(default_factory=dict)
    equivalents: tuple[str, ...] = ()

    def wanting(self, folder: Path) -> list[str]:
        """Return the files that are absent from `folder` or differ from the published ones."""
        names = [*self.sha256, *self.git_ids]
        return [name for name in names if not self._matches(name, folder / name)]

    def locate(self, data: Path) -> Path:
        folder = data / self.name
        if wanting := self.wanting(folder):
            raise UserError(
                f"{folder / wanting[0]} is missing or is not the published file. Run "
                f"`sim2human data get {self.name}`, or set SIM2HUMAN_DATA to the folder that "
                f"holds {self.name}/."
            )
        return folder

    def download(self, data: Path) -> Path:
        folder = data / self.name
        if not (wanting := self.wanting(folder)):
            return folder
        try:
            data.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=data) as scratch:
                drafts = Path(scratch) / self.name
                drafts.mkdir()
                for name in wanting:
                    self._fetch(name, drafts / name, folder)
                # A server that is running must not meet half of a new corpus.
                if folder.exists():
                    for name in wanting:
                        (drafts / name).replace(folder / name)
                else:
                    drafts.rename(folder)
        except OSError as error:
            raise UserError(
                f"Can't write to {folder}: {error.strerror}. Set SIM2HUMAN_DATA to a folder that "
                "you can write to."
            ) from None
        return folder

    def _fetch(self, name: str, draft: Path, folder: Path) -> None:
        address = f"{self.address}/{name}"
        try:
            with urlopen(address, timeout=30) as response, draft.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            raise UserError(
                f"Can't download {address}: {error}. Try again, or save the file as "
                f"{folder / name} yourself."
            ) from None
        if not self._matches(name, draft):
            checksum = "SHA-256" if name in self.sha256 else "Git object id"
            raise UserError(
                f"{address} did not match its published {checksum}, so it was not kept. Try "
                "again, or on another network."
            )

    def _matches(self, name: str, path: Path) -> bool:
        if not path.is_file():
            return False
        if name in self.sha256:
            return file_digest(path) in (self.sha256[name], *self.equivalents)
        content = path.read_bytes()
        return (
            hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest() == self.git_ids[name]
        )


P4G = Corpus(
    name="p4g",
    credit="Persuasion for Good (Wang et al., 2019), Apache-2.0",
    address="https://raw.githubusercontent.com/ohyj1002/persuasionforgood/"
    "3fbc0df7bd2a081413cad6e6092e7c712efc26c4/data/FullData",
    sha256={
        "full_dialog.csv": "3ecaa3e9f0577170b91c3306d2439c910150cf010b76e7637ef3bab724075a9f",
        "full_info.csv": "93be6f62d41f4925e8be21534c23cd75444e1a5d5384abe13b15eda2b37838b4",
    },
)
_TAU2 = (
    "https://raw.githubusercontent.com/sierra-research/tau2-bench/"
    "a2c024725189473d2d7cea3a5cfdbcc67478e41f/data/tau2/domains"
)
TAU2_RETAIL = Corpus(
    name="tau2-retail",
    credit="τ²-bench retail (Barres et al., 2025), MIT",
    address=f"{_TAU2}/retail",
    sha256={
        "db.json": "413a65160adbdb5fde0ffc0015c49b6d70250b10c18128de169b597af7766765",
        "policy.md": "2c9652afbce57d6e087768d37cda64d31c53d50b3e3225cfdb791bac66466467",
        "split_tasks.json": "ed0580ec52575b63fbf76568af42490da6ee7783ecb4aa81af46961291358f20",
        "tasks.json": "8e03ebce7901bd6218e7a7dc3105faa9324091a68058f7fe61c65262868812e8",
    },
)
TAU2_AIRLINE = Corpus(
    name="tau2-airline",
    credit="τ²-bench airline (Barres et al., 2025), MIT",
    address=f"{_TAU2}/airline",
    sha256={
        "policy.md": "10dc0525421521208be39cee235bba84a16e2bcba9899eb93d92cd81d2f62fc4",
        "split_tasks.json": "b22ced4d9a9850ac9aea31c53bdcb6d6009058140bd9acc7db37c1d36222ba8b",
        "tasks.json": "ccd8ba737b4cc371415af70151187788f728d6108d0916e73bb4317b40542052",
    },
    git_ids={"db.json": "c6a1e817aa9102c5822e83affb3595acbc312701"},
)
HALIE = Corpus(
    name="halie",
    credit="HALIE social dialogue (Lee et al., 2023), Apache-2.0",
    address="https://raw.githubusercontent.com/stanford-crfm/halie/"
    "b0225c9d40c7a25b62709d9e52dbc5032a7395c7/data/std/dialogue",
    sha256={
        "event_blocks.csv": "a3a94791ed95eb5dc157f908f3ac3c263dc2a680552b73248c17f17573feb5ee",
        "survey_responses.csv": "54d257a9b4bdf0b99488f984386383f993a366e3e17bf9a4d54baf639b5ef71f",
    },
    # The same files without the column of worker ids, which we never read.
    equivalents=(
        "256b4484d2f094932adfd15442cf8828f9529e6e95659da5a11b64ab7466c4b2",
        "88f3de3b6436790e5a56e6f37f0ab5b50f2bffeb185108b366172767a46d371c",
    ),
)
QED = Corpus(
    name="qed",
    credit="QED (Lamm et al., 2021), from Natural Questions and Wikipedia, CC BY-SA 3.0",
    address="https://raw.githubusercontent.com/google-research-datasets/QED/"
    "2492920337122918bbfc7d12c1268b9af796c6cf",
    sha256={
        "qed-dev.jsonlines": "2ea322b71a333023380c3954083b81af2d5670c8ac47ddec58c843233895c429"
    },
)
XQUAD = Corpus(
    name="xquad",
    credit="XQuAD (Artetxe et al., 2020), CC BY-SA 4.0",
    address="https://raw.githubusercontent.com/google-deepmind/xquad/"
    "7d30520c717524000f0d9d2f9c10a069acd9d285",
    sha256={"xquad.en.json": "e4c57d1c9143aaa1c5d265ba5987a65f4e69528d2a98f29d6e75019b10344f29"},
)
CORPORA = {one.name: one for one in [P4G, TAU2_RETAIL, TAU2_AIRLINE, HALIE, QED, XQUAD]}


def csv_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def find_corpus(name: str) -> Corpus:
    if name not in CORPORA:
        raise UserError(f"There is no corpus {name!r}. {suggest(name, CORPORA)}")
    return CORPORA[name]
