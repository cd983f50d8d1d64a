"""How people spell splits and folds in the names of folders and files."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from spgnn_bench.data.clips import Split

_SPLITS: dict[str, Split] = {
    "train": "train", "training": "train", "trn": "train",
    "val": "val", "valid": "val", "validation": "val", "validate": "val", "dev": "val",
    "eval": "val", "evaluation": "val",
    "test": "test", "testing": "test", "tst": "test", "holdout": "test", "heldout": "test",
}  # fmt: skip
_FILLER = "(?:set|data|dataset|split|subset|list|video|vid|clip|image|img|frame|file|subject)s?"
_WORD = re.compile(rf"(?:{_FILLER})?({'|'.join(_SPLITS)})(?:s|{_FILLER})?")
# Sub1_train.json is mmpose's name for a fold of JHMDB. Elsewhere, sub1 is a subject.
_FOLD = re.compile(r"(?i:(?<![a-z])k?(?:fold|split|cv)[ _-]?(\d+))|\bSub(\d)_(?:train|test)\.json")


@lru_cache(maxsize=1024)
def split_named(name: str) -> Split | None:
    """Return the split that a name says and nothing else, like `Train`, `val2017` or `test_set`."""
    word = _WORD.fullmatch(re.sub(r"[\W\d_]", "", unicodedata.normalize("NFKC", name).casefold()))
    return _SPLITS[word[1]] if word else None


@lru_cache(maxsize=1024)
def split_among(name: str) -> Split | None:
    """Return the last split among a name's words. `train_val` is no one split."""
    splits = [split_named(word) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if any(one == "train" and other in ("val", "test") for one, other in pairwise(splits)):
        return None
    return next(filter(None, splits[::-1]), None)


def fold_among(path: str) -> str | None:
    """Return the number in `fold_2` or `split2`."""
    return str(int(found[1] or found[2])) if (found := _FOLD.search(path)) else None
