"""Which columns of an edge list hold the source, the target and the weight."""

import re
from collections.abc import Sequence

from mpimr._errors import InputError
from mpimr.io.graphs.base import Options
from mpimr.io.tables.selection import listing

_OF = r"(?:[ _.]?(?:node|vertex|page))?(?:[ _.]?(?:id|name))?"
_ROLES = [
    re.compile(rf"(?:source|src|from|origin){_OF}|(?:node|vertex|id|protein|gene)[ _.]?[1a]", re.IGNORECASE),
    re.compile(
        rf"(?:target|dst|dest|destination|to){_OF}|(?:node|vertex|id|protein|gene)[ _.]?[2b]", re.IGNORECASE
    ),
    re.compile(r"weights?", re.IGNORECASE),
]
_VERTEX = re.compile(r"(?:node|vertex|page)?[ _.]?(?:id|name)?s?", re.IGNORECASE)


def is_header(cells: Sequence[str], options: Options) -> bool:
    """Whether a row names its columns in words that are used for that."""
    if options.format == "vertices":
        return any(len(cell) > 1 and _VERTEX.fullmatch(cell) for cell in cells)
    if asked := [name for name in options.columns or () if isinstance(name, str) and not name.isdecimal()]:
        return asked[0] in cells
    return all(any(map(role.fullmatch, cells)) for role in _ROLES[:2])


def choose_columns(path: str, names: Sequence[str], options: Options) -> list[int]:
    """``names`` is the header, or has an item for each column."""
    index = int(len(names) > 1 and names[0] in ("", "Unnamed: 0"))  # as pandas and R write one
    if options.format == "vertices":
        own = next((at for at, name in enumerate(names) if len(name) > 1 and _VERTEX.fullmatch(name)), index)
        weight = next((at for at, name in enumerate(names) if _ROLES[2].fullmatch(name)), own + 1)
        return [own, weight] if options.weighted and weight < len(names) else [own]
    needed = 3 if options.weighted else 2
    chosen = [_find(path, names, name) for name in options.columns or ()][:needed]
    if not chosen:
        found = [
            next((at for at, name in enumerate(names) if role.fullmatch(name)), -1) for role in _ROLES[:2]
        ]
        chosen = found if min(found) >= 0 else [index, index + 1]
    if len(chosen) < needed:
        named = (at for at, name in enumerate(names) if _ROLES[2].fullmatch(name))
        chosen.append(next(named, max(chosen) + 1))
    if max(chosen) >= len(names):
        what = (
            "a weight, for --weighted"
            if len(chosen) > 2 and max(chosen[:2]) < len(names)
            else "a source and a target"
        )
        raise InputError(
            f"{path}: its rows have {len(names)} field{'s' * (len(names) > 1)}, too few for {what}"
        )
    return chosen


def _find(path: str, names: Sequence[str], wanted: str | int) -> int:
    if wanted in names:
        return names.index(wanted)
    if not str(wanted).isdecimal():
        raise InputError(f"{path}: there is no column {wanted!r}, only {listing(names)}")
    return int(wanted)
