"""Redacts patient identifiers from the file names that messages show."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePath

REDACTION_MARK = "*"
_WORD = re.compile(r"[^\W_]+")
_CAMEL_CASE_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UID = r"\d+(\.\d+){3,}"
_DATE = r"(19|20)\d\d[-_. ]\d\d?[-_. ]\d\d?|\d\d?[-_. ]\d\d?[-_. ](19|20)\d\d"
_LONG_NUMBER = r"0*[1-9]\d{4,}"
_IDENTIFYING_NUMBER = re.compile(rf"{_UID}|(?<!\d)({_DATE})(?!\d)|{_LONG_NUMBER}")
_MIN_SUBSTRING_LENGTH = 4
_GENERIC_WORD = re.compile(
    r"(angio|cd|cine|data|dicom|image|img|run|series|study|video|xa)s?\d{0,3}|ims?\d{1,3}"
)


def extract_words(texts: Iterable[str]) -> set[str]:
    """Return the words in `texts` as a file name could spell them.

    They are in lower case and without accents. A word with an umlaut is also returned with "e"
    after the vowel. Single characters are omitted.
    """
    words: set[str] = set()
    for text in texts:
        for spelling in (text, unicodedata.normalize("NFD", text).replace("\u0308", "e")):
            words.update(_WORD.findall(_fold_text(spelling)))
    return {word for word in words if len(word) > 1}


def find_directory_words(path: PurePath) -> set[str]:
    """Return the words of the stem of `path` that repeat a directory's name, or two words of it.

    Unless they are generic, such words are likely to be the patient's name.
    """
    stem_words = extract_words([path.stem])
    repeated_words: set[str] = set()
    for directory_name in path.parent.parts:
        directory_words = extract_words([directory_name])
        shared_words = directory_words & stem_words
        if shared_words == directory_words or len(shared_words) > 1:
            repeated_words |= shared_words
    return {word for word in repeated_words if not _GENERIC_WORD.fullmatch(word)}


def redact_name(name: str, identifying_words: set[str]) -> str:
    """Return `name` with `REDACTION_MARK` for UIDs, dates, long numbers and identifying words.

    Args:
        identifying_words: The result of `extract_words`. A word of `name` is redacted if one of
            them is a camel-case part of it or, from four characters, any substring of it.
    """
    substrings = [word for word in identifying_words if len(word) >= _MIN_SUBSTRING_LENGTH]

    def redact_word(match: re.Match[str]) -> str:
        word = _fold_text(match[0])
        parts = {word, *extract_words(_CAMEL_CASE_PART.findall(match[0]))}
        if parts & identifying_words or any(substring in word for substring in substrings):
            return REDACTION_MARK
        return match[0]

    name = _IDENTIFYING_NUMBER.sub(REDACTION_MARK, unicodedata.normalize("NFC", name))
    return replace_unprintable(_WORD.sub(redact_word, name))


def replace_unprintable(name: str) -> str:
    """Return `name` with "?" for each control character or undecodable byte."""
    return "".join(character if character.isprintable() else "?" for character in name)


def _fold_text(text: str) -> str:
    characters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(character for character in characters if not unicodedata.combining(character))
