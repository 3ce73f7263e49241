"""Gives new SQLite databases a copy of the migrated schema, which is far quicker than migrating."""

import sqlite3
from contextlib import closing
from functools import cache

from sqlalchemy import create_engine, inspect

from annotator.store.database import _upgrade_to_head


@cache
def _serialize_migrated_database():
    engine = create_engine("sqlite://")
    with engine.connect() as connection:
        _upgrade_to_head(connection)
        connection.commit()
        content = connection.connection.driver_connection.serialize()
    engine.dispose()
    return content


def copy_schema_or_upgrade(connection):
    """Replace `_upgrade_to_head`. PostgreSQL, and a database that has tables, still migrate."""
    if connection.dialect.name != "sqlite" or inspect(connection).get_table_names():
        _upgrade_to_head(connection)
        return
    with closing(sqlite3.connect(":memory:")) as template:
        template.deserialize(_serialize_migrated_database())
        template.backup(connection.connection.driver_connection)
