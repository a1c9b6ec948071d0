from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import pytest

from tests.tools import run

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        # The loader splits LD_PRELOAD at spaces.
        patch.setenv("BINHEFT_CACHE", str(tmp_path_factory.mktemp("cache") / "with space"))
        yield


@pytest.fixture(scope="session")
def built(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """Compiles a source in programs/ to a file of the given name, once."""
    folder = tmp_path_factory.mktemp("programs")

    @cache
    def build(source: str, name: str, *flags: str, compiler: str = "gcc") -> Path:
        run(compiler, "-O1", PROGRAMS / source, "-o", folder / name, *flags)
        return folder / name

    return build


@pytest.fixture(scope="session")
def behave(built: Callable[..., Path]) -> Path:
    return built("behave.c", "behave", "-pthread")


@pytest.fixture(scope="session")
def tables(built: Callable[..., Path]) -> Path:
    return built("tables.c", "libtables.so", "-shared", "-fPIC")


@pytest.fixture(scope="session")
def hold(built: Callable[..., Path]) -> Path:
    return built("hold.c", "hold", "-pthread", "-fno-builtin", "-fno-inline")


@pytest.fixture(scope="session")
def busy(built: Callable[..., Path]) -> Path:
    return built("busy.cpp", "busy", "-pthread", "-fno-inline", compiler="g++")


@pytest.fixture(scope="session")
def allocate(built: Callable[..., Path]) -> Path:
    return built("allocate.cpp", "allocate", "-pthread", "-fno-builtin", compiler="g++")
