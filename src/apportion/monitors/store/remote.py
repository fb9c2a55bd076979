"""A store that is one DuckDB file on S3. A run changes a copy, and puts it back only if nobody else has meanwhile."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from apportion.errors import InvalidDataError, StorageError, library, require
from apportion.monitors.store.locks import LockedError
from apportion.source.kinds.objects import s3_endpoint
from apportion.source.naming import Named

_OVERTAKEN = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class OvertakenError(LockedError):
    """Another run wrote first, so the change must be made again on what it left."""


class RemoteStore:
    def __init__(self, name: Named) -> None:
        self.name = name
        self._bucket, _, self._key = name.reveal().removeprefix("s3://").partition("/")
        require(self._key, f"output is {name}. Write it as s3://bucket/results.duckdb.")
        self._client = (
            library("boto3", "s3")
            .Session()
            .client("s3", endpoint_url=s3_endpoint() or None, region_name=os.environ.get("AWS_REGION"))
        )
        folder = tempfile.mkdtemp(prefix="apportion-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.copy = Path(folder, "store.duckdb")
        self._log = self.copy.with_suffix(".duckdb.wal")
        self._version: str | None = None
        """The object's ETag, while the copy is the same as it."""

    def _ask(self, action: str, expected: tuple[str, ...], **arguments: object) -> dict | str:
        """The answer, or the code of an expected refusal."""
        try:
            return getattr(self._client, action)(Bucket=self._bucket, Key=self._key, **arguments)
        except self._client.exceptions.ClientError as error:
            if (code := error.response["Error"]["Code"]) not in expected:
                raise
            return code

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        """A store that is out of reach is treated as a locked one, so the run's results wait for the next."""
        try:
            with self.name.guarded("Check the bucket, the login and the connection.", verb="reach"):
                yield
        except InvalidDataError as error:
            raise LockedError(str(error)) from None

    def fetch(self) -> Path:
        """The copy, brought up to date. It is absent if the store is."""
        with self._reaching():
            unless = {"IfNoneMatch": self._version} if self._version else {}
            answer = self._ask("get_object", ("304", "NoSuchKey"), **unless)
            if answer != "304":
                self._version = None
                for stale in (self.copy, self._log):
                    stale.unlink(missing_ok=True)
            if isinstance(answer, dict):
                with contextlib.closing(answer["Body"]) as body, self.copy.open("wb") as file:
                    shutil.copyfileobj(body, file)
                self._version = answer["ETag"]
        return self.copy

    @contextlib.contextmanager
    def changing(self) -> Iterator[Path]:
        self.fetch()
        version, self._version = self._version, None
        yield self.copy
        if self._log.exists():
            raise StorageError(f"The copy of {self.name} could not be completed. Free some temporary space.")
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        with self._reaching(), self.copy.open("rb") as file:
            answer = self._ask("put_object", _OVERTAKEN, Body=file, **condition)
        if not isinstance(answer, dict):
            raise OvertakenError(f"Other runs keep writing to {self.name}. Raise --wait.")
        self._version = answer["ETag"]
