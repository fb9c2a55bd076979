"""Real servers on 127.0.0.1, and tables of each format, for the tests of sources."""

import contextlib
import glob
import importlib
import importlib.util
import io
import logging
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
from samples import needs

PASSWORD = "s3cret/p@ss#word"


def library(name):
    needs(importlib.util.find_spec(name.split(".")[0]), name)
    return importlib.import_module(name)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Bucket:
    """moto's S3 server, which notes what it sends."""

    def __init__(self):
        moto = library("moto.moto_server.werkzeug_app")
        self._app, self.sent, self.refuses = moto.create_backend_app("s3"), [], lambda request: False
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.server = library("werkzeug.serving").make_server("127.0.0.1", 0, self._answer, threaded=True)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.backend = library("moto.s3.models").s3_backends["123456789012"]["aws"]
        self.backend.create_bucket("lake", "us-east-1")
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server.port}",
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{self.server.port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "s3cret-key",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def _answer(self, request, start):
        if self.refuses(request):
            start("403 Forbidden", [])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        body = b"".join(self._app(request, start))
        if request["REQUEST_METHOD"] == "GET" and not request["QUERY_STRING"]:
            self.sent.append((request["PATH_INFO"].removeprefix("/lake/"), len(body)))
        return [body]

    def put(self, key, content, **options):
        if isinstance(content, pa.Table):
            pq.write_table(content, buffer := io.BytesIO(), **options)
            content = buffer.getvalue()
        self.backend.put_object("lake", key, content)
        return len(content)

    def upload(self, folder, prefix):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"s3://lake/{prefix}"


class Postgres:
    def __init__(self, port):
        self.host = f"127.0.0.1:{port}"
        self.url = f"postgresql://ann:{quote(PASSWORD, safe='')}@{self.host}/postgres"

    def cursor(self, stack):
        connection = library("adbc_driver_postgresql.dbapi").connect(self.url, autocommit=True)
        return stack.enter_context(stack.enter_context(connection).cursor())

    def run(self, *statements):
        with contextlib.ExitStack() as stack:
            cursor = self.cursor(stack)
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetch_arrow_table().to_pylist() if cursor.description else None

    def put(self, name, table):
        with contextlib.ExitStack() as stack:
            self.cursor(stack).adbc_ingest(name, table, mode="replace")
        return f"{self.url}#{name}"


@contextlib.contextmanager
def running_postgres():
    found = [*glob.glob("/usr/lib/postgresql/*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    needs(found, "Postgres")
    programs, port = Path(found[0]).parent, free_port()
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, check=True, cwd=folder, user=user, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "ann", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "-w", "start")
        try:
            yield Postgres(port)
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


class Catalog:
    """Iceberg's SQL catalog, in a folder."""

    def __init__(self, folder):
        self.uri = f"sqlite:///{folder}/catalog.db"
        self.catalog = library("pyiceberg.catalog.sql").SqlCatalog("lake", uri=self.uri, warehouse=f"file://{folder}")
        self.catalog.create_namespace("ml")

    def put(self, name, *tables):
        made = self.catalog.create_table(f"ml.{name}", tables[0].schema)
        for table in tables:
            made.append(table)
        return made

    def url(self, name):
        return f"iceberg://lake/ml.{name}?uri={self.uri}"
