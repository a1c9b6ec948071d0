import shutil
from contextlib import chdir

import pytest

from tests.gate.driver import with_table


@pytest.fixture(scope="session")
def built_libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    with chdir(folder):
        with_table("small.so", 1000)
        with_table("large.so", 50_000)
    return folder


@pytest.fixture(autouse=True)
def own_folder(built_libraries, tmp_path, monkeypatch):
    """It has small.so and large.so, whose read-only data are 1,000 and 50,000 bytes."""
    shutil.copytree(built_libraries, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
