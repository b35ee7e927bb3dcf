"""Readers for the files in ``data/``. Nothing here touches the network."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from dlm._core import arguments
from dlm._core.public import public

_FOLDER = Path(__file__).parent / "data"
_TARGETS = {
    "abalone": "rings",
    "boston": "MEDV",
    "credit": "A16",
    "forestfires": "area",
    "gisp2": "d18O [permil]",
    "glass": "y",
    "haberman": "died_within_5y",
    "ionosphere": "y",
    "magic": "class",
    "power_plant": "PE",
    "protein": "RMSD",
    "randhie": "mdvis",
    "spambase": "spam",
    "votes": "party",
}


@public("dlm.datasets")
class Corpus(NamedTuple):
    """Documents as word counts.

    Attributes
    ----------
    counts
        A row for each document and a column for each word.
    vocabulary
        The word of each column.
    group
        The newsgroup of each document.
    is_train
        Whether each document is in the training part of the standard split.
    """

    counts: sparse.csr_array
    vocabulary: np.ndarray
    group: np.ndarray
    is_train: np.ndarray


def names() -> list[str]:
    """The names that :func:`load` accepts."""
    return list(_TARGETS)


def load(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """The inputs and the target of a table, as they are in the file.

    Text stays text, missing cells are NaN, and the rows keep their order, which for some sets
    is by class. :func:`credit` says where a set comes from and what to watch for.
    """
    if name == "newsgroups":
        raise ValueError("'newsgroups' is a corpus, not a table. Call load_newsgroups().")
    arguments.choice("name", name, _TARGETS)
    table = pd.read_csv(_FOLDER / f"{name}.csv.gz")
    return table.drop(columns=_TARGETS[name]), table[_TARGETS[name]]


def load_newsgroups() -> Corpus:
    """The 20 Newsgroups corpus, as counts of 2,000 words."""
    vocabulary = gzip.decompress((_FOLDER / "newsgroups.vocab.gz").read_bytes()).decode().split()
    # A line is the number of distinct words, then "word:count" for each.
    lines = gzip.decompress((_FOLDER / "newsgroups.ldac.gz").read_bytes()).decode().splitlines()
    documents = [np.array(line.replace(":", " ").split(), dtype=np.int32) for line in lines]
    words, counts = np.concatenate([d[1:] for d in documents]).reshape(-1, 2).T.copy()
    starts = np.cumsum([0, *(d[0] for d in documents)], dtype=np.int32)
    labels = pd.read_csv(_FOLDER / "newsgroups_labels.csv.gz")
    return Corpus(
        sparse.csr_array((counts, words, starts), shape=(len(lines), len(vocabulary))),
        np.array(vocabulary),
        labels["group"].to_numpy(dtype=str),
        (labels["split"] == "train").to_numpy(),
    )


def credit(name: str) -> str:
    """Whom to credit for a data set, and what to know before using it."""
    lines = (_FOLDER / "CREDITS.md").read_text(encoding="utf-8").splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| `")]
    credits = {row[0].strip("`"): f"{row[3]}. {row[4]}." for row in rows}
    return credits[arguments.choice("name", name, credits)]
