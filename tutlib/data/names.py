"""What the name of a directory, a column or a class means, whatever its spelling."""

import re
from collections.abc import Iterable

SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "tests", "holdout", "eval", "evaluation"), "test"),
}
IMAGE_WORDS = {"image", "images", "img", "imgs"}
# Words that say nothing about a class, as in "test_set" or "to_predict".
FILLER_WORDS = IMAGE_WORDS | {"set", "data", "dataset", "split", "files", "photos", "to", "single"}
FILLER_WORDS |= {"jpeg", "jpg", "png"}
WORD = re.compile(r"[A-Z]?[a-z]+?(?=set|data)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
MAX_JOINED_COUNT = 5


def join_names(names: Iterable[str]) -> str:
    """Return the first few of `names`, for an error message."""
    names = list(names)
    text = ", ".join(names[:MAX_JOINED_COUNT])
    if len(names) > MAX_JOINED_COUNT:
        text += ", …"
    return text


def get_words(name: str) -> list[str]:
    """Return the lowercase words of `name`: "seg_trainSet2" gives seg, train and set."""
    return [word.lower() for word in WORD.findall(name)]


def get_keyword(name: str) -> str | None:
    """Return the only word of `name` apart from numbers and filler words, if it has just one."""
    words = [word for word in get_words(name) if word not in FILLER_WORDS]
    return words[0] if len(words) == 1 else None


def get_exact_split(name: str) -> str | None:
    """Return the split that `name` means and nothing else: "test_set" has one, and "test tube" has none."""
    return SPLIT_BY_WORD.get(get_keyword(name) or "")


def get_mentioned_split(name: str) -> str | None:
    """Return the first split that a word of `name` means: "seg_test" gives "test"."""
    splits = [SPLIT_BY_WORD[word] for word in get_words(name) if word in SPLIT_BY_WORD]
    return splits[0] if splits else None


def get_label_key(label: str) -> str:
    """Return a key that is equal for two spellings of one class, such as "Sea lion" and "sea_lion "."""
    label = label.strip()
    if len(label) == 1:  # In a dataset of letters, "A" and "a" are two classes.
        return label
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", label).casefold()
