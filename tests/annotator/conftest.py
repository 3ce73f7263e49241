import os
import sys
from itertools import count

import psycopg
import pytest

from annotator.cli import main
from annotator.workspace import WorkspaceContext
from learners.registry import LEARNERS, LearnerSpec
from learners.tasks import Task
from tests.support.postgres import run_postgres

_database_ids = count()


@pytest.fixture(scope="session")
def postgres_server():
    with run_postgres() as url:
        yield url


@pytest.fixture
def database_url(postgres_server):
    name = f"test{next(_database_ids)}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def any_database_url(request):
    return request.getfixturevalue("database_url") if request.param == "postgresql" else ""


@pytest.fixture
def store(tmp_path, any_database_url):
    """A workspace on each kind of database in turn."""
    context = WorkspaceContext(tmp_path / "workspace", database_url=any_database_url)
    yield context
    context.engine.dispose()


@pytest.fixture
def workspace(tmp_path):
    return WorkspaceContext(tmp_path / "workspace")


@pytest.fixture
def run(tmp_path, tmp_path_factory, monkeypatch, capsys):
    """A function that runs the CLI in `tmp_path` and returns its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "nice", lambda _: 0)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["annotator", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        code = exit_info.value.code
        stdout, stderr = capsys.readouterr()
        return (1, stdout, stderr + code) if isinstance(code, str) else (code, stdout, stderr)

    return run_cli


@pytest.fixture
def stub_learner(monkeypatch):
    monkeypatch.setitem(
        LEARNERS,
        "stub_learner",
        LearnerSpec("tests.support.factories:StubLearner", (Task.STENOSIS,)),
    )
