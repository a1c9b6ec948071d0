import os
import shutil
from collections.abc import Iterator

import pytest
from hypothesis import settings

from tests.tools import ROOT

QUICK_PROGRAMS = ("cc", "gcc", "g++", "as", "ld", "ar", "nm", "objcopy", "strip", "true", "git")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Tests neither use the user's cache nor write to the summary of the CI job that runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BINHEFT_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in [name for name in os.environ if name.startswith("GITHUB_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="module", autouse=True)
def only_a_compiler(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[None]:
    """The quick tests see no other program, so that none comes to need one."""
    quick = (ROOT / "tests/quick.txt").read_text().split()
    with pytest.MonkeyPatch.context() as patch:
        if any(request.path.is_relative_to(ROOT / path) for path in quick):
            folder = tmp_path_factory.mktemp("bin")
            for name in QUICK_PROGRAMS:
                if found := shutil.which(name):
                    (folder / name).symlink_to(found)
            patch.setenv("PATH", str(folder))
        yield
