"""The pairing of a composite's files with their masks' files, by name."""

import re
from collections import Counter, defaultdict
from functools import reduce
from operator import and_

from livingness.errors import InputError, format_list

_DATE = re.compile(r"(?:19|20)\d\d(?:[-_./]?\d\d){0,2}\d?(?!\d)")
"""A year, alone or with a month, a month and a day, or a day of the year."""
_WORD = re.compile(rf"{_DATE.pattern}|\d+|[^\W\d_]+")
MIN_TIMESTAMP_DIGITS = 12


def pair_mask_names(input_names: list[str], mask_names: list[str], may_be_shared: bool) -> dict[str, str]:
    """Return the name of the mask of each of `input_names`, which are distinct paths.

    Two names pair if each has the words and numbers that set the other apart from the rest of its list, if their
    numbers are in one order, and if they do not name different dates. With `may_be_shared`, a single mask that pairs
    with no file is that of all files.

    Raises
    ------
    InputError
        If a file has no mask, or several.
    """
    input_words, mask_words = _split_names(input_names), _split_names(mask_names)
    input_keys, mask_keys = _find_distinctive_words(input_words), _find_distinctive_words(mask_words)
    masks_by_word = defaultdict(set)
    for mask_name, words in mask_words.items():
        for word in words:
            masks_by_word[word].add(mask_name)

    def is_pair(name: str, mask_name: str) -> bool:
        words, key = (input_words[name], mask_words[mask_name]), input_keys[name] | mask_keys[mask_name]
        shared_numbers = {word for word in words[0] if word.isdecimal() and word in words[1]}
        shorter, longer = sorted(([word for word in each if word in shared_numbers] for each in words), key=len)
        remaining = iter(longer)
        return (
            all(key <= Counter(each) for each in words)
            and all(word in remaining for word in shorter)
            and not _have_different_dates(name, mask_name)
        )

    matches = {}
    for name, key in input_keys.items():
        candidates = min((masks_by_word[word] for word in key), key=len, default=set(mask_names))
        matches[name] = sorted(mask_name for mask_name in candidates if is_pair(name, mask_name))
        if len(matches[name]) > 1 and name in matches[name]:
            matches[name] = [name]
    if may_be_shared and len(mask_names) == 1 and not any(matches.values()):
        return dict.fromkeys(input_names, mask_names[0])
    for name, paired_names in matches.items():
        if len(paired_names) != 1:
            problem = "several masks" if paired_names else "no mask among"
            raise InputError(
                f"input.mask: {name} has {problem}: {format_list(paired_names or mask_names, 3)}. In a composite, "
                "each file needs one mask whose name has the same date and tile. Add or rename it."
            )
    return {name: paired_names[0] for name, paired_names in matches.items()}


def _split_words(name: str) -> list[str]:
    """A date is one word, whatever its separators."""
    return [re.sub(r"[-_./]", "", word) for word in _WORD.findall(name.lower())]


def _split_names(names: list[str]) -> dict[str, list[str]]:
    """Return the words of each name, without processing timestamps unless only those tell two names apart."""
    all_words = {name: _split_words(name) for name in names}
    other_words = {
        name: [word for word in words if not (word.isdecimal() and len(word) >= MIN_TIMESTAMP_DIGITS)]
        for name, words in all_words.items()
    }
    return other_words if len({*map(tuple, other_words.values())}) == len(names) else all_words


def _find_distinctive_words(words_by_name: dict[str, list[str]]) -> dict[str, Counter[str]]:
    common_words = reduce(and_, map(Counter, words_by_name.values()))
    return {name: Counter(words) - common_words for name, words in words_by_name.items()}


def _have_different_dates(*names: str) -> bool:
    """Return whether both paths hold dates, and the last date of neither is in the other."""
    first, second = ([word for word in _split_words(name) if _DATE.fullmatch(word)] for name in names)
    while first and second and first[0] == second[0]:
        first, second = first[1:], second[1:]  # These may be in a directory that both share.
    return bool(first and second) and first[-1] not in second and second[-1] not in first
