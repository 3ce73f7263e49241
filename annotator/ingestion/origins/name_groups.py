"""Groups files whose paths show them to be related, where no patient is known.

A path has one candidate key for each directory or name token that distinguishes it:
`clinic/0012_3_045.png` has `clinic`, `clinic/0012` and `clinic/0012/3`. The shortest key that does
not name a whole collection is used.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import commonpath
from pathlib import PurePath

from annotator.ingestion.origins.file_names import GENERIC_WORDS, get_stem

MAX_GROUP_SIZE = 300
MIN_GROUP_COUNT = 5
_RUN_WORDS = frozenset(
    {"run", "series", "seq", "sequence", "video", "cine", "view", "study", "lao", "rao", "v"}
)
_COLLECTION_WORDS = frozenset({"batch", "site", "hospital", "center", "centre", "fold", "reader"})
_HASH = re.compile(r"(?=.*[a-f])(?=.*\d.*\d)[0-9a-f]{6,}")


@dataclass(frozen=True)
class _Candidate:
    """`has_runs` is true if a word such as `run` follows the last key, which is then a patient."""

    path: PurePath
    keys: tuple[str, ...]
    has_runs: bool


def find_name_groups(paths: Iterable[PurePath]) -> dict[PurePath, str]:
    """Return the group key of each path that has one. Directories shared by all are ignored."""
    unique_paths = list(dict.fromkeys(paths))
    if not unique_paths:
        return {}
    shared_count = len(PurePath(commonpath({path.parent for path in unique_paths})).parts)
    return _assign_keys([_parse_path(path, shared_count) for path in unique_paths], depth=0)


def _assign_keys(candidates: Sequence[_Candidate], depth: int) -> dict[PurePath, str]:
    groups: defaultdict[str, list[_Candidate]] = defaultdict(list)
    for candidate in candidates:
        if depth < len(candidate.keys):
            groups[candidate.keys[depth]].append(candidate)
    keys: dict[PurePath, str] = {}
    for key, members in groups.items():
        is_patient = all(member.has_runs and member.keys[-1] == key for member in members)
        is_oversized = (
            len(members) > MAX_GROUP_SIZE and len(groups) < MIN_GROUP_COUNT and not is_patient
        )
        inner_keys = _assign_keys(members, depth + 1) if is_oversized or len(groups) == 1 else {}
        is_collection = is_oversized or len(set(inner_keys.values())) >= MIN_GROUP_COUNT
        keys |= inner_keys if is_collection else {member.path: key for member in members}
    return keys


def _parse_path(path: PurePath, shared_directory_count: int) -> _Candidate:
    directories = [_tokenize(name) for name in path.parts[shared_directory_count:-1]]
    stem_tokens = _tokenize(get_stem(path.name))
    is_augmented_copy = ".rf." in path.name
    if stem_tokens and stem_tokens[-1].isdigit() and not is_augmented_copy:
        stem_tokens.pop()
    keys: list[str] = []
    prefix: list[str] = []
    for tokens in [*directories, *([token] for token in stem_tokens)]:
        if keys and tokens and tokens[0] in _RUN_WORDS:
            return _Candidate(path, tuple(keys), has_runs=True)
        if not tokens or tokens[0] in _COLLECTION_WORDS:
            continue
        prefix += tokens
        if not _is_generic(tokens, path):
            keys.append("/".join(prefix))
        elif tokens[0] not in _RUN_WORDS and tokens[0] not in stem_tokens:
            del prefix[-len(tokens) :]
    return _Candidate(path, tuple(keys), has_runs=False)


def _is_generic(tokens: Sequence[str], path: PurePath) -> bool:
    """A single letter is generic directly before a number, as in `f001` or `p12`."""
    [first, *others] = tokens
    if len(first) == 1 and first.isalpha() and not others:
        return bool(re.search(rf"(?<![a-z]){first}\d", path.name.lower()))
    is_split_of_year = first in ("train", "val", "test")
    return is_split_of_year or GENERIC_WORDS.issuperset(tokens)


def _tokenize(name: str) -> list[str]:
    words = re.findall(r"[^\W_]+", name.casefold().removesuffix(".zip"))
    return [
        token
        for word in words
        for token in ([word] if _HASH.fullmatch(word) else re.findall(r"\d+|\D+", word))
    ]
