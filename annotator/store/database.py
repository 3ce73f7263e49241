"""Opening a SQLite or PostgreSQL database, migrating it, and copying its rows."""

import sqlite3
from pathlib import Path

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DatabaseError

import migrations
from annotator.store.tables import Base, Deployment
from learners.errors import UserError

DATABASE_FILE_NAME = "annotator.db"
MIGRATIONS_DIRECTORY = Path(migrations.__file__).parent
COPY_BATCH_SIZE = 2000
SQLITE_BUSY_TIMEOUT_S = 60


def open_file_database(path: Path) -> Engine:
    """Open the SQLite file at `path`, creating and migrating it as needed."""
    if not path.exists():
        path.touch(mode=0o600)
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_S}, max_overflow=-1)
    event.listen(engine, "connect", _configure_sqlite)
    _migrate_database(engine, display_name=str(path))
    return engine


def open_server_database(url: str, sqlite_path: Path) -> Engine:
    """Open and migrate a PostgreSQL database.

    Args:
        url: The `database_url` setting. Errors never quote it, as it may contain a password.
        sqlite_path: If this file exists, its rows are copied over and it gets the suffix `.moved`.
    """
    try:
        driver_url = make_url(url).set(drivername="postgresql+psycopg")
    except ArgumentError, ValueError:
        raise UserError(
            "database_url must look like postgresql://user:password@host/name"
        ) from None
    engine = create_engine(driver_url, pool_pre_ping=True)
    _migrate_database(engine, display_name="the database at database_url")
    if sqlite_path.exists():
        _move_rows(sqlite_path, engine)
    return engine


def copy_rows(source: Engine, target: Engine) -> None:
    """Copy a consistent snapshot of `source` into the empty `target`, in one transaction."""
    with source.connect() as source_connection, target.begin() as target_connection:
        if source.name == "sqlite":
            source_connection.exec_driver_sql("BEGIN")
        else:
            source_connection.execution_options(isolation_level="REPEATABLE READ")
        for table in Base.metadata.sorted_tables:
            # Oldest first, because models and deployments refer to earlier rows of their own table.
            order = [table.c.created_at] if "created_at" in table.c else list(table.primary_key)
            query = select(table).order_by(*order).execution_options(yield_per=COPY_BATCH_SIZE)
            for batch in source_connection.execute(query).mappings().partitions():
                target_connection.execute(table.insert(), [dict(row) for row in batch])
            id_column = table.autoincrement_column
            if target.name == "postgresql" and id_column is not None:
                sequence = func.pg_get_serial_sequence(table.name, id_column.name)
                target_connection.execute(select(func.setval(sequence, func.max(id_column))))


def _move_rows(sqlite_path: Path, target: Engine) -> None:
    with target.connect() as connection:
        if connection.scalar(select(Deployment.id).limit(1)):
            raise UserError(f"both {sqlite_path} and the database at database_url hold data")
    source = open_file_database(sqlite_path)
    copy_rows(source, target)
    source.dispose()
    sqlite_path.rename(sqlite_path.with_suffix(".moved"))


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


def _migrate_database(engine: Engine, display_name: str) -> None:
    try:
        with engine.begin() as connection:
            if _needs_upgrade(connection, display_name):
                _upgrade_to_head(connection)
    except DatabaseError as error:
        cause = str(error.orig).splitlines()[0]
        raise UserError(f"{display_name} cannot be opened: {cause}") from None


def _needs_upgrade(connection: Connection, display_name: str) -> bool:
    """Compare revisions by file name, which avoids importing Alembic on every start."""
    if not inspect(connection).has_table("alembic_version"):
        return True
    revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
    revision_paths = (MIGRATIONS_DIRECTORY / "versions").glob("0*.py")
    known_revisions = sorted(path.name.split("_")[0] for path in revision_paths)
    if revision is not None and revision not in known_revisions:
        raise UserError(
            f"{display_name} has schema revision {revision}, from a newer angio-annotator; "
            "upgrade to open it"
        )
    return bool(revision != known_revisions[-1])


def _upgrade_to_head(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    if connection.dialect.name == "sqlite":
        # The sqlite3 module autocommits each CREATE, but an interrupted upgrade must roll back.
        connection.exec_driver_sql("BEGIN")
    command.upgrade(config, "head")
