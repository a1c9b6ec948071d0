"""A revision is built from the right files, and from the cache only if nothing else changed."""

import os

import pytest

from tests.revisions.conftest import CONFIG, Repo
from tests.revisions.test_compare import changes
from tests.tools import binheft, binheft_json

EVERY_SOURCE = CONFIG.replace('"$PWD"/*.c', '$(find . -name "*.c")')
FILE_PROTOCOL = ("-c", "protocol.file.allow=always")


def table(size, name="table"):
    return f"const char {name}[{size}] = {{1}};\n"


@pytest.fixture
def unfilled(repo, tmp_path):
    """The last commit moves a submodule that is not checked out."""
    inner = Repo(tmp_path / "inner")
    inner.add_table("table", 100)
    repo.git(*FILE_PROTOCOL, "submodule", "add", "-q", str(inner.root), "dep")
    repo.commit("Use it", {"binheft.toml": EVERY_SOURCE})
    inner.add_table("table", 400)
    repo.git("-C", "dep", "pull", "-q")
    repo.commit("Update it", {})
    repo.git("submodule", "deinit", "-q", "dep")
    return repo


def test_a_build_without_a_submodule_says_so_and_is_not_reused_with_it(unfilled):
    for words in (("compare", "--revisions", "HEAD~..HEAD"), ("history", "HEAD~..HEAD")):
        assert "Submodule dep is not checked out" in " ".join(binheft_json(*words)["notes"])
    unfilled.git(*FILE_PROTOCOL, "submodule", "update", "-q", "--init")
    assert changes("HEAD~..HEAD") == {"table": 300}


def test_a_build_that_fails_for_want_of_a_submodule_says_so(unfilled):
    unfilled.write({"binheft.toml": CONFIG.replace("'gcc", "'gcc dep/table.c")})
    done = binheft("compare", "--revisions", "HEAD")
    assert done.returncode == 2 and "Submodule dep is not checked out" in done.stderr


def test_the_cache_follows_a_variable_that_only_the_makefile_reads(repo):
    rules = "x.so:\n\tcc -shared -DN=$(TABLE_SIZE) *.c -o $@\n"
    repo.commit("Make", {"binheft.toml": '[build]\ncommand="make"\nartifacts="x.so"'})
    repo.commit("Rules", {"Makefile": rules})
    repo.commit("Add", {"table.c": table("N")})
    for size in (100, 200):
        assert changes("HEAD~..HEAD", env={**os.environ, "TABLE_SIZE": str(size)}) == {
            "table": size
        }


def test_the_cache_follows_a_cross_compiler_and_a_linked_file(repo, tmp_path, monkeypatch):
    compiler, header = tmp_path / "bin" / "chip-none-gcc", tmp_path / "size.h"
    compiler.parent.mkdir()
    monkeypatch.setenv("PATH", str(compiler.parent), prepend=os.pathsep)
    (repo.root / "size.h").symlink_to("../size.h")
    repo.write({"binheft.toml": '[build]\ncommand="make"\nartifacts="x.so"'})
    repo.commit("Make", {"Makefile": "x.so:\n\tchip-none-gcc -shared *.c -o $@\n"})
    repo.commit("Add", {"table.c": '#include "size.h"\n' + table("M + N")})
    for m, n in ((100, 1), (100, 20), (3000, 20)):
        if n != 20 or m != 100:
            compiler.write_text(f'#!/bin/sh\nexec gcc -DM={m} "$@"\n')
            compiler.chmod(0o755)
        if m == 100:
            header.write_text(f"#define N {n}\n")
        assert changes("HEAD~..HEAD") == {"table": m + n}


def test_no_source_of_the_working_tree_is_dropped_for_its_name_or_place(repo):
    repo.commit(
        "More", {"binheft.toml": EVERY_SOURCE, "src/a.c": "", "far/b.c": table(7, "table_b")}
    )
    repo.git("sparse-checkout", "set", "src")
    repo.write(
        {
            "src/CMakeCache.txt": "",
            "src/new.c": '#include "teapot.obj"\n',
            "src/teapot.obj": table(300),
            "out/CMakeCache.txt": "",
            "out/generated.c": table(9, "table_stale"),
        }
    )
    assert changes("HEAD") == {"table": 300}
