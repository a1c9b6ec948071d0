"""Forbidden symbols, imports, exports and strings."""

from pathlib import Path

import pytest

from benchmarks.corpus import fetch
from tests.gate.driver import cli, configure, fat_library, library, refused, report
from tests.tools import run

PROGRAM = """
#include <cstdio>
namespace debug { __attribute__((noinline)) void dump(int x) { std::printf("at %d", x); } }
template <class T> __attribute__((noinline)) T twice(T x) { return x + x; }
static __attribute__((noinline)) int hidden_helper(int x) { return x * x + 7; }
int *entry(int x) { debug::dump(hidden_helper(twice(x))); return new int[x]; }
const char *path() { return "/home/builder/secret.c"; }
const wchar_t *wide() { return L"wide marker"; }
extern const char bare[8] = {'n', 'o', 't', 'e', 'r', 'm', 'i', 'n'};
extern const char after[2] = {-1, -1};
"""


def matches(file, rule):
    return [
        match["name"] for match in report("gate", file, "--forbid", rule)["forbidden"][0]["matches"]
    ]


@pytest.mark.parametrize("saved", [False, True], ids=["binary", "snapshot"])
def test_what_a_pattern_finds(saved):
    file = library("libfoo.so", compiler="g++", a_cpp=PROGRAM)
    if saved:
        cli("snapshot", file, "--output", file := "foo.binheft")
    for rule, expected in {
        "symbol=debug::*": ["debug::dump(int)"],
        "symbol=debug::dump": ["debug::dump(int)"],
        "symbol=_ZN5debug4dumpEi": ["debug::dump(int)"],
        "symbol=twice": ["int twice<int>(int)"],
        "symbol=hidden_helper": ["hidden_helper(int)"],
        "symbol=printf": ["printf"],
        "symbol=dump": [],
        "import=printf": ["printf"],
        "import=print": [],
        "import=operator new[]": ["operator new[](unsigned long)"],
        "import=entry": [],
        "export=entry": ["entry(int)"],
        "export=hidden_helper": [],
        "export=printf": [],
        "string=/home/*/": ["/home/builder/secret.c"],
        "string=wide mark": ["wide marker"],
        "string=notermin": ["notermin"],
        "string=SECRET": [],
    }.items():
        assert matches(file, rule) == expected, rule


def test_names_are_the_same_on_every_platform():
    source = 'int puts(const char *); int go(void) { return puts("hello"); }'
    library("foo.dll", "", "x86_64-w64-mingw32-gcc", a_c=source)
    for file in ("foo.dll", fat_library("foo.dylib", source)):
        assert matches(file, "import=puts") == ["puts"]
        assert matches(file, "export=go") == ["go"]
    assert matches(fetch("attach_x86.dll"), "import=GetProcAddress") == ["GetProcAddress"]


def test_a_rust_string_has_no_terminator_and_is_found():
    Path("a.rs").write_text(
        '#[no_mangle] pub fn pick(i: usize) -> &\'static str { ["debug token", "other"][i] }'
    )
    run("rustc", "-O", "--crate-type=cdylib", "a.rs", "-o", "liba.so")
    (found,) = matches("liba.so", "string=debug token")
    assert "debug token" in found


def test_finding_nothing_passes_only_where_it_would_have_been_found():
    file = library("libfoo.so", "-s", "g++", a_cpp=PROGRAM)
    assert "is stripped" in refused("gate", file, "--forbid", "symbol=hidden_helper")
    assert "too short" in refused("gate", file, "--forbid", "string=XY*Z")
    assert matches(file, "symbol=entry") == ["entry(int)"]
    assert matches(file, "import=malloc") == []
    assert "did you mean 'import'?" in refused("gate", file, "--forbid", "imports=malloc")


def test_a_file_that_imports_nothing_says_so():
    file = library("libfoo.so", "-nostdlib", a_c="int f(void) { return 1; }")
    assert "imports nothing" in report("gate", file, "--forbid=import=malloc")["notes"][0]


def test_a_ban_gives_its_reason_and_source_and_may_only_warn():
    library("libfoo.so", compiler="g++", a_cpp=PROGRAM)
    configure('[[forbid]]\npath="*.so"\nexport="debug::*"\nlevel="Warn"\nreason="tests only"')
    status, out, _ = cli("gate")
    assert status == 0
    assert out.startswith(
        "WARN: libfoo.so has a forbidden export (tests only): debug::dump(int) in a.cpp"
    )
