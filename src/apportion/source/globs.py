"""Names files in exported SQL: by globs, so that a saved query sees tomorrow's files too."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from apportion.database.session import Session
from apportion.database.templates import literal, render
from apportion.errors import InvalidDataError
from apportion.source.files import Pattern, expand, format_of, matches, without_by_products

_VISIBLE = "[!._]*"
_SPARE_DEPTH = 4


def _past_hidden_names(pattern: str, depth: int) -> list[str]:
    """DuckDB's `*` and `**` enter folders such as _temporary, and no glob can say "any depth but not there"."""
    pattern = re.sub(r"(?<=/)\*(?=[./]|$)", _VISIBLE, pattern)
    return list(dict.fromkeys(pattern.replace("/**/", "/" + f"{_VISIBLE}/" * level, 1) for level in range(depth)))


def _candidates(pattern: Pattern, files: Sequence[Path]) -> list[list[str]]:
    path = Path(pattern).expanduser().absolute()
    start = glob.escape(str(path)) if path.exists() else str(path)
    endings = {file.suffix if format_of(file) else "" for file in files}
    names = [_VISIBLE + (endings.pop() if len(endings) == 1 else ""), "[0-9]*", "part-*"]
    has_folders = any(match.is_dir() for match in matches(pattern))
    depth = max(len(file.parts) for file in files) - len(path.parts) + _SPARE_DEPTH
    texts = [f"{start.removesuffix('/**/*').removesuffix('/**')}/**/{name}" for name in names] * has_folders + [start]
    return [_past_hidden_names(text, depth) for text in texts] + [[text] for text in texts]


def _globs(session: Session, pattern: Pattern) -> list[str]:
    """The first spelling by which DuckDB finds today just the files that we do, in their order."""
    files, differences = expand(pattern), []
    for globs in _candidates(pattern, files):
        seen = [Path(name) for (name,) in session.fetch(render("source/read.files", paths=literal(globs)))]
        if seen == files:
            return globs
        differences += sorted(set(seen) ^ set(files))
    raise InvalidDataError(
        f"No glob in SQL reads just the data files of {str(pattern)!r} in their order: see {[*differences, *files][0]}."
        " Give a glob that matches only the data files, or a list of them."
    )


def lasting_paths(session: Session, patterns: Sequence[Pattern]) -> str:
    """The leading arguments of a reading function."""
    each = [_globs(session, pattern) for pattern in without_by_products(patterns)]
    paths = list(dict.fromkeys(path for globs in each for path in globs))
    return render("source/read.lasting_paths", paths=paths, spare=any(len(globs) > 1 for globs in each))
