"""Sends each message once to each address, through Apprise. An address is never stored, printed or logged."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from apportion.errors import InvalidArgumentsError, library, printable, require
from apportion.source.naming import fill

_TEXT, _TIME = pa.string(), pa.timestamp("us")
MESSAGES = pa.schema(
    dict.fromkeys(("run_id", "incident", "change", "severity", "title", "body"), _TEXT)
    | {"written_at": _TIME, "delivered_at": _TIME, "delivered_to": pa.list_(_TEXT)}
)
_TYPES = {"critical": "failure", "warning": "warning", "closed": "success"}
Message = dict[str, Any]


def message_of(title: str, change: str, record: dict[str, Any]) -> Message:
    """It holds the incident's sentence, and no rows."""
    name, severity = record["incident"], record["severity"]
    lines = [record["summary"], f"Opened in {record['opened']}, last seen in {record['last_seen']}."]
    lines += [f"Closed in {record['closed']}." if record["closed"] else f"To silence it: apportion ack {name}"]
    heading = f"{title}: {change} {severity} incident {name}"
    texts = {"title": printable(heading), "body": "\n".join(map(printable, lines))}
    return {"incident": name, "change": change, "severity": severity, "delivered_to": []} | texts


def _apprise() -> Any:
    logging.getLogger("apprise").disabled = True  # Its messages may quote an address.
    return library("apprise", "notify")


class Address:
    def __init__(self, written: str, number: int) -> None:
        self._written = written
        self.name = f"address {number} of notify"
        self.mark = hashlib.sha256(written.encode()).hexdigest()[:8]
        """Enough to tell the addresses of one file apart, and far too little to recover one."""

    def service(self) -> Any:
        address = fill(self._written, f"The {self.name}")
        service = _apprise().Apprise()
        require(
            service.add(address),
            f"The {self.name} is not one that Apprise knows. Write it as slack://..., mailto://... or json://...",
        )
        return service

    def send(self, message: Message) -> bool:
        kind = _TYPES[message["change"] if message["change"] == "closed" else message["severity"]]
        # As text, so that a service which takes HTML escapes the names from the user's data.
        return bool(self.service().notify(message["body"], message["title"], kind, body_format="text"))


def usable(written: Sequence[str]) -> tuple[list[Address], list[str]]:
    """The addresses that can be tried, and what is wrong with the others, which shows before it costs a message."""
    addresses, errors = [], []
    for number, one in enumerate(written, 1):
        try:
            (address := Address(one, number)).service()
            addresses.append(address)
        except InvalidArgumentsError as error:
            errors.append(str(error))
    return addresses, list(dict.fromkeys(errors))


def send_all(messages: Sequence[Message], addresses: Sequence[Address]) -> list[str]:
    """Note in each message where it has arrived. After one failure an address gets no later one, so order is kept."""
    errors = []
    for address in addresses:
        waiting = [message for message in messages if address.mark not in message["delivered_to"]]
        for at, message in enumerate(waiting):
            if not address.send(message):
                count = f"{len(waiting) - at:,} message{'s' * (len(waiting) - at > 1)}"
                errors.append(f"Could not deliver {count} to {address.name}. The next run will try again.")
                break
            message["delivered_to"].append(address.mark)
    return errors
