import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, make_url, select, text

from annotator.reports.status import get_status
from annotator.store.database import MIGRATIONS_DIRECTORY
from annotator.store.queries import models
from annotator.store.tables import Annotation, Base, Model
from annotator.workspace import Secrets, WorkspaceContext
from learners.errors import UserError
from learners.regions import Grade, Measurement
from learners.tasks import Task
from tests.support.factories import (
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)

pytestmark = pytest.mark.real_migrations
REVISIONS = sorted(file.name[:4] for file in (MIGRATIONS_DIRECTORY / "versions").glob("0*.py"))


def insert_raw_row(connection, table_name, row):
    """Insert `row` without type conversion, except that a list of integers becomes bytes."""
    values = {
        name: bytes(value) if isinstance(value, list) else value for name, value in row.items()
    }
    columns = ", ".join(f'"{name}"' for name in values)
    placeholders = ", ".join(f":{name}" for name in values)
    connection.execute(
        text(f"INSERT INTO {table_name} ({columns}) VALUES ({placeholders})"), values
    )


def test_migrations_produce_the_schema_of_the_orm_classes(store):
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_type": False})
        assert compare_metadata(context, Base.metadata) == []


@pytest.mark.parametrize("revision", REVISIONS)
def test_migrations_preserve_the_rows_of_every_revision(tmp_path, any_database_url, revision):
    """Each revision has a file of rows, in the form that its version stored."""
    sample_rows = json.loads((Path(__file__).parent / "revisions" / f"{revision}.json").read_text())
    (tmp_path / "secrets.json").write_text(Secrets().model_dump_json())
    url = make_url(
        any_database_url.replace(":", "+psycopg:", 1) or f"sqlite:///{tmp_path}/annotator.db"
    )
    with create_engine(url).begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY))
        command.upgrade(config, revision)
        metadata = MetaData()
        metadata.reflect(connection)
        assert sample_rows.keys() == metadata.tables.keys() - {"alembic_version"}
        for table_name, rows in sample_rows.items():
            for row in rows:
                insert_raw_row(connection, table_name, row)
    (tmp_path / "models" / "unet-starter").mkdir(parents=True)

    workspace = WorkspaceContext(tmp_path, database_url=any_database_url)

    for mapper in Base.registry.mappers:
        expected_count = len(sample_rows.get(mapper.local_table.name, ()))
        assert len(fetch_rows(workspace, select(mapper.class_))) >= expected_count
    [annotation] = fetch_rows(workspace, select(Annotation))
    graded = make_lesion(grade=Grade.P70_90, measurement=Measurement(2, 8, 30), segment="9a")
    assert (annotation.regions, annotation.outcomes) == ({"r0": graded}, {"r0": "edited"})
    status = get_status(workspace)
    assert status.tasks[Task.STENOSIS].served == "stenosis-1"
    assert status.rounds[0].verdict.candidate.value == 0.5


def test_open_database_rejects_a_newer_revision_without_modifying_it(workspace):
    workspace.engine.dispose()
    with closing(sqlite3.connect(workspace.directory / "annotator.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = {file: file.read_bytes() for file in workspace.directory.rglob("*") if file.is_file()}
    with pytest.raises(UserError, match="newer angio-annotator"):
        WorkspaceContext(workspace.directory)
    assert {file: file.read_bytes() for file in before} == before


def test_open_server_database_moves_the_sqlite_rows(workspace, database_url):
    first, second = add_stills(workspace, [draw_texture(1), draw_texture(2)])
    annotate_frame(workspace, first, make_lesion())
    workspace.engine.dispose()
    moved = WorkspaceContext(workspace.directory, database_url=database_url)
    annotate_frame(moved, second)
    regions = fetch_rows(moved, select(Annotation.regions).order_by(Annotation.id))
    assert regions == [{"r0": make_lesion()}, {}]
    with pytest.raises(UserError, match="is missing"):
        WorkspaceContext(workspace.directory)
    with pytest.raises(UserError, match="belongs to another workspace"):
        WorkspaceContext(workspace.directory.with_name("other"), database_url=database_url)


def test_open_server_database_error_is_one_line_without_the_password(tmp_path, database_url):
    with pytest.raises(UserError, match="cannot be opened") as error_info:
        WorkspaceContext(tmp_path, database_url=database_url.replace("@", ":hunter2@") + "x")
    assert "hunter2" not in str(error_info.value)
    assert "\n" not in str(error_info.value)


def test_roll_back_deployment_goes_one_step_further_on_each_call(store):
    with store.sessions.begin() as session:
        for name in ("a", "b"):
            models.deploy_model(
                session, Model(name=name, task=Task.STENOSIS, learner="unet", directory=name), ""
            )
        names = [models.roll_back_deployment(session, Task.STENOSIS).name for _ in range(2)]
        assert names == ["a", "stenosis-starter"]
        with pytest.raises(UserError, match="nothing to roll back to"):
            models.roll_back_deployment(session, Task.STENOSIS)
