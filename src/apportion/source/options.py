"""How to read what a file leaves open."""

import codecs
import zoneinfo
from dataclasses import dataclass

from apportion.errors import InvalidArgumentsError, choose, require


@dataclass(frozen=True)
class ReadOptions:
    timezone: str = "UTC"
    timestamp_format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal_separator: str | None = None

    def __post_init__(self) -> None:
        choose("decimal_separator", self.decimal_separator, (None, ".", ","))
        require(self.delimiter is None or len(self.delimiter) == 1, "delimiter must be one character, such as ';'.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InvalidArgumentsError(f"Unknown encoding {self.encoding!r}. Try 'cp1252' or 'utf-16'.") from None
        try:
            if self.timezone != "UTC":
                zoneinfo.ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise InvalidArgumentsError(
                f"Unknown timezone {self.timezone!r}. Use an IANA name, such as 'Europe/Paris'."
            ) from None
