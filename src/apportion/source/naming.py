"""A source as the user wrote it. Its passwords and variables are put in only to open it."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from apportion.errors import ApportionError, InvalidDataError, require
from apportion.source.files import matches

VARIABLE = re.compile(r"\$\{(\w+)\}")
HIDDEN = "***"
_PORT = r"(?:\d+|\$\{\w+\})(?:/[^@#?\s]*)?[#?]"  # A query that follows it may hold an @.
_LOGIN = re.compile(rf"(://[^:/#\[\s]*:)(?!{_PORT})([^#\s]+(?=@)|[^@]+(?=@\S))")
_PARAMETER = re.compile(r"([?&][\w.-]*(?:password|secret|token|credential|key|sig)[\w.-]*=)([^&#\s']+)", re.IGNORECASE)


def is_url(text: str) -> bool:
    return re.match(r"\w{2,}://", text) is not None


def is_query(text: str, folder: Path = Path()) -> bool:
    starts_so = re.match(r"\s*(select|with|from)[\s(*'\"]", text, re.IGNORECASE)
    return bool(starts_so) and not matches(folder / text)


def fill(text: str, what: str) -> str:
    """With the environment's values in place of `${VARIABLE}`."""
    for variable in VARIABLE.findall(text):
        require(os.environ.get(variable), f"{what} needs the environment variable {variable}. Set it.")
    return VARIABLE.sub(lambda match: os.environ[match[1]], text)


def _passwords(text: str) -> list[str]:
    return [match[2] for pattern in (_LOGIN, _PARAMETER) for match in pattern.finditer(text)]


def _hide(text: str) -> str:
    for pattern in (_LOGIN, _PARAMETER):
        text = pattern.sub(lambda match: match[0] if VARIABLE.fullmatch(match[2]) else match[1] + HIDDEN, text)
    return text


class Named(str):
    """As text it has no password, so it is safe wherever it is printed or stored."""

    _written: str
    folder: Path
    """Where its relative paths start."""

    def __new__(cls, written: str, folder: Path = Path()) -> Self:
        if isinstance(written, cls):
            return written
        named = super().__new__(cls, _hide(written))
        named._written, named.folder = written, folder
        return named

    def __reduce__(self) -> tuple[Any, ...]:
        return Named, (str(self), self.folder)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def has_password(self) -> bool:
        return self._written != self

    @property
    def has_secrets(self) -> bool:
        return self.has_password or (VARIABLE.search(self) is not None and not os.path.exists(self.folder / self))

    def reveal(self) -> str:
        """The text to open."""
        if not self.has_secrets:
            return str(self)

        def encoded(match: re.Match[str]) -> str:
            return match[1] + quote(fill(unquote(match[2]), self), safe="")

        if not is_url(text := self._written):
            return fill(text, self)
        # Only the URL itself is encoded. A query after it stays as it was written.
        if login := _LOGIN.match(text, text.index("://")):
            text = text[: login.start()] + encoded(login) + text[login.end() :]
        place, mark, part = text.partition("#")
        return fill(_PARAMETER.sub(encoded, place) + mark + part, self)

    def scrub(self, message: str) -> str:
        values = {os.environ.get(match[1], ""): match[0] for match in VARIABLE.finditer(self._written)}
        written = [one for text in (self._written, *values) for one in _passwords(text) if not VARIABLE.fullmatch(one)]
        secrets = {
            spelling: shown
            for secret, shown in (dict.fromkeys(written, HIDDEN) | values).items()
            for spelling in (secret, unquote(secret), quote(secret, safe=""), secret.partition("://")[2])
            if spelling
        }
        longest_first = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
        return re.sub(longest_first, lambda match: secrets[match[0]], message) if secrets else message

    @contextlib.contextmanager
    def guarded(self, remedy: str, verb: str = "read") -> Iterator[None]:
        """Each library has errors of its own, and any of them may quote what it was given."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:  # A panic in Rust is no Exception.
            if isinstance(error, ApportionError):
                if not self.has_secrets:
                    raise
                failure = type(error)(self.scrub(str(error)))
            else:
                said = self.scrub(str(error) or type(error).__name__).partition("\nLINE 1:")[0]
                cause = " ".join(said.split()).rstrip(".")
                failure = InvalidDataError(f"Cannot {verb} {self}: {cause}. {remedy}")
            try:
                raise failure from None
            finally:
                failure.__context__ = None  # Error trackers follow it, though a traceback would not.


def concealed(data: Any) -> Any:
    if isinstance(data, list) and any(isinstance(one, str) and _hide(one) != one for one in data):
        return [concealed(one) for one in data]
    return Named(data) if isinstance(data, str) and _hide(data) != data else data
