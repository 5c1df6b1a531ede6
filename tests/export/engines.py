"""Running an exported file in real engines. Each returns every row's prediction and probabilities, in order."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

# The rows have times that this zone skips and repeats.
ZONE = "America/New_York"


def numbered(table):
    return table.append_column("row_number", pa.array(range(len(table))))


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def in_duckdb(text, table):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        connection.register("given", numbered(table))
        connection.execute(f"SET TimeZone = '{ZONE}'; CREATE TABLE t AS FROM given")
        rows = connection.execute(f"SELECT {text} AS score FROM t ORDER BY row_number").fetchall()
    return [(score["prediction"], score["probability"]) for (score,) in rows]


def in_sqlite(text, table):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE t ({', '.join(map(quoted, table.column_names))})")
        marks = ", ".join("?" * table.num_columns)
        connection.executemany(f"INSERT INTO t VALUES ({marks})", [list(row.values()) for row in table.to_pylist()])
        rows = connection.execute(f"SELECT {text} FROM t ORDER BY rowid").fetchall()
    return [(label, None if shares[0] is None else shares) for label, *shares in rows]


@contextmanager
def postgres_server():
    """Give a function like the others, on a server that listens only on a Unix socket of its own."""
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    assert found, "These tests need PostgreSQL's server programs, version 13 or later."
    programs, user = Path(found).resolve().parent, "nobody" if os.geteuid() == 0 else None  # it will not run as root

    def run(program, *arguments, **options):
        done = subprocess.run([programs / program, *arguments], capture_output=True, user=user, cwd=folder, **options)
        assert done.returncode == 0, done.stderr.decode()[:600]
        return done.stdout

    def in_postgres(text, table):
        table = numbered(table)
        columns = ", ".join(f"{quoted(field.name)} {_postgres_type(field.type)}" for field in table.schema)
        values = ", ".join(f"({', '.join(map(_literal, row.values()))})" for row in table.to_pylist())
        script = f"""
            SET TIME ZONE '{ZONE}'; CREATE TEMPORARY TABLE t ({columns}); INSERT INTO t VALUES {values};
            SELECT json_agg(json_build_array(prediction, probability) ORDER BY row_number)
            FROM (SELECT row_number, {text} FROM t) AS scores;
        """
        login = "-h", folder, "-U", "tester", "-d", "postgres"
        return json.loads(run("psql", *login, "-XqAt", "-v", "ON_ERROR_STOP=1", input=script.encode()))

    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        run("initdb", "-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-k {folder} -c listen_addresses='' -c fsync=off")
        try:
            yield in_postgres
        finally:
            run("pg_ctl", "stop", "-D", "data", "-m", "immediate")


def _postgres_type(kind):
    if pa.types.is_list(kind):
        return f"{_postgres_type(kind.value_type)}[]"
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    names = {
        "double": "float8",
        "float": "real",
        "int32": "int",
        "int64": "bigint",
        "bool": "bool",
        "date32[day]": "date",
    }
    return "numeric" if pa.types.is_decimal(kind) else names.get(str(kind), "text")


def _literal(value):
    if isinstance(value, list):
        value = "{" + ",".join("NULL" if item is None else f'"{item}"' for item in value) + "}"
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"
