import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.schema_cache import copy_schema_or_upgrade

# A full collection traverses every imported library, so the default threshold of 2,000 is costly.
gc.set_threshold(50_000)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Run the slow end-to-end tests first, so that parallel workers finish together."""
    items.sort(key=lambda item: item.path.parent.name != "e2e")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    """Delete each workspace's copy of the starters, which would add up to many gigabytes.

    `tmp_path_retention_policy` would reuse paths, by which loaded models are cached.
    """
    tmp_path = item.funcargs.get("tmp_path")
    yield
    for directory in list(tmp_path.glob("**/models/*-starter")) if tmp_path else ():
        shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture(autouse=True)
def _restore_device_setting(monkeypatch):
    """`set_device` changes the environment, which would reach later tests."""
    monkeypatch.setenv("ANNOTATOR_DEVICE", os.environ.get("ANNOTATOR_DEVICE", "auto"))


@pytest.fixture(autouse=True)
def _reuse_migrated_schema(request, monkeypatch):
    if not request.node.get_closest_marker("real_migrations"):
        monkeypatch.setattr("annotator.store.database._upgrade_to_head", copy_schema_or_upgrade)


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return directory
