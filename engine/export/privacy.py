"""Keeps folders out of a report, since they often hold a person's name. Of a path, only the last part stays."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath

_NEXT_PATH = re.compile(r"([:,;=])(?=\.{0,2}/|~)")
_HOME = re.compile(r"(/var)?/(home|Users|media|run/media)/[^/]+/?")
# A folder's name may hold spaces, but is taken to end at a quote, or at punctuation or a slash after a space.
_FOLDERS_IN_PROSE = re.compile(r"""(?<![\w/:.~])(?:~\w*|\.{1,2})?/(?!dev/)(?:(?:(?![:,;.] | /)[^/'"\n])+/)+""")


def private_word(word: str) -> str:
    """For an argument or a variable's value, which may be a path or a list of them."""
    return "".join(map(_last_part, _NEXT_PATH.split(re.sub(r"^\w+://", "", word))))


def private_prose(text: str, known_words: Iterable[str]) -> str:
    """`known_words` hold the paths that it is likely to mention, whose folders are found whatever their names."""
    paths = {part for word in known_words for part in _NEXT_PATH.split(word) if part.startswith("/")}
    folders = {str(folder) for path in paths for folder in PurePath(path).parents if folder.name}
    for folder in sorted(folders, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/]){re.escape(folder)}/", "/folder/", text)
    return _FOLDERS_IN_PROSE.sub("", text)


def _last_part(path: str) -> str:
    if _HOME.fullmatch(path) or PurePath(path) == Path.home():
        return "~"
    return PurePath(path).name if "/" in path else path
