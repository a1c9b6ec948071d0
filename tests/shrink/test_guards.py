"""What `shrink` must not break, each planted in a project."""

import pytest

from tests.shrink.projects import MAKE, planted, shrink, step_with, write
from tests.tools import binheft, refusal, run

TWINS = """
#include <stdexcept>
#define BODY { REPEAT(REPEAT(REPEAT(REPEAT(x = x * 31 + next(x);)))) return x; }
#define REPEAT(code) code code code code code
int (*volatile next)(int) = [](int x) { return x + 1; };
extern "C" {
int left(int x) BODY
int right(int x) BODY
int fail() { throw std::runtime_error("planted"); }
}
"""
TWINS_TEST = """
#include <stdexcept>
extern "C" int left(int), right(int), fail();
int (*volatile functions[])(int) = {left, right};
int main() {
  if (functions[0] == functions[1]) return 1;
  try { fail(); } catch (const std::runtime_error&) { return 0; }
  return 2;
}
"""
CXX_MAKE = """
CXXFLAGS = -Os -fPIC -fno-ipa-icf -ffunction-sections -fdata-sections
libplant.so: plant.o $(MORE)
\t$(CXX) -shared -Wl,--gc-sections $(LDFLAGS) $^ -o $@
test_plant: test.o libplant.so
\t$(CXX) test.o -L. -lplant -Wl,-rpath,'$$ORIGIN' -o $@
check: test_plant
\t./test_plant
"""
PROGRAM_MAKE = "CFLAGS = -O2 -funroll-loops\napp: app.o\n"
SENSITIVE = """
#include <stdio.h>
int main(void) {
#ifdef __OPTIMIZE_SIZE__
  %s
#else
  static volatile const char bulk[20000] = {1};
  printf("checksum %%d\\n", bulk[0]);
#endif
}
"""


def exports(library):
    return run("nm", "-D", "--defined-only", "--format=just-symbols", library).split()


def test_compared_function_pointers_and_a_caught_exception_are_kept(tmp_path):
    folder = write(tmp_path / "p", {"Makefile": CXX_MAKE, "plant.cc": TWINS, "test.cc": TWINS_TEST})
    report = shrink(folder, "--allow", "Function_Addresses, exceptions")
    folding, exceptions = step_with(report, "--icf=all"), step_with(report, "-fno-exceptions")
    assert (folding["status"], exceptions["status"]) == ("rejected", "rejected")
    assert folding["reason"].startswith("the tests fail") and folding["delta"] < 0
    assert "exception handling disabled" in exceptions["reason"]
    run("g++", "test.cc", report["artifact"], "-o", "by-hand", cwd=folder)
    run(folder / "by-hand")

    unchecked = shrink(folder, "--check=none", "--builds=2")
    folding = step_with(unchecked, "--icf=all")
    assert (folding["status"], folding["risks"]) == ("not-allowed", ["function-addresses"])
    assert folding["delta"] < 0 and "compare equal" in folding["price"]
    assert "--icf=all" not in unchecked["flags"]


def test_leaked_exports_go_and_the_api_stays(tmp_path):
    helpers = "".join(f"int helper{n}(int x) {{ return x * {n}; }}\n" for n in range(200))
    files = {
        "Makefile": f"MORE = libhelp.a\n{CXX_MAKE}libhelp.a: help.o\n\tar rc $@ $^\n",
        "help.cc": f"{helpers} int promised() {{ return 3; }}",
        "include/plant.h": "int promised(); struct Shown { int a(), b(); };",
        "plant.cc": """#include <map>
        #include "include/plant.h"
        struct Private { int c(); };
        int Shown::a() { return 1; } int Shown::b() { return 2; } int Private::c() { return 3; }
        int helper7(int);
        int api(int n) { std::map<int, int> m; while (n--) m[n] = n; return helper7(m.size()); }""",
        "test.cc": "int api(int); int main() { return api(2) != 14; }",
    }
    folder = write(tmp_path / "p", files)
    run("make", cwd=folder)
    assert any(name.startswith("_ZNSt") for name in exports(folder / "libplant.so"))
    report = shrink(folder, "--allow=exports", "--builds=4")
    assert sorted(exports(report["artifact"])) == [
        "_Z3apii",
        "_Z8promisedv",
        "_ZN5Shown1aEv",
        "_ZN5Shown1bEv",
    ]
    assert step_with(report, "--version-script")["status"] == "kept"
    hiding = step_with(report, "-fvisibility=hidden")
    assert hiding["status"] == "rejected"
    assert hiding["reason"].startswith("libplant.so would no longer export Shown::a()")


@pytest.mark.parametrize(
    ("when_small", "flags", "reason"),
    [
        (
            'puts("checksum 2");',
            (),
            "the checksum changes: it prints 'checksum 2' for 'checksum 1'",
        ),
        ("return 3;", (), "the run fails"),
        (
            'for (volatile int i = 0; i < 30000000; ++i); puts("checksum 1");',
            ("--max-slowdown=200 %",),
            "slower, and --max-slowdown is 200%",
        ),
    ],
)
def test_a_step_that_changes_the_run_is_rejected(tmp_path, when_small, flags, reason):
    files = {"app.c": SENSITIVE % when_small, "binheft.toml": "[experiment]\nruns = 3\n"}
    folder = write(tmp_path / "p", {"Makefile": PROGRAM_MAKE, **files})
    report = shrink(folder, "--run=./app", "--builds=3", *flags)
    step = step_with(report, "-Os")
    assert (step["status"], step["delta"] < -16000) == ("rejected", True)
    assert reason in step["reason"]
    assert run(report["artifact"]) == "checksum 1\n"


def test_an_order_of_the_functions_lowers_rss(tmp_path):
    functions = "".join(
        f'__attribute__((noinline)) void ran{n}(void) {{ __asm__ volatile("nop"); }}\n'
        f'void cold{n}(void) {{ __asm__ volatile(".skip 60000, 0x90"); }}\n'
        for n in range(64)
    )
    files = {
        "plant.c": f"{functions} unsigned first(unsigned x) {{"
        + "".join(f"ran{n}();" for n in range(64))
        + "return 1; }",
        "Makefile": "all: test_plant\n" + MAKE.replace("-O3", "-O1"),
        "binheft.toml": "[experiment]\nruns = 3\n",
    }
    folder = planted(tmp_path / "p", files)
    report = shrink(folder, "--metric=rss", "--run=./test_plant", "--builds=3", "--check=none")
    assert step_with(report, "ordering-file")["status"] == "kept"
    assert report["before"] - report["after"] == pytest.approx(64 * 60000, rel=0.2)
    assert "ran63" in (folder / "binheft-out/binheft-order.txt").read_text()


def test_tests_that_fail_as_it_comes_are_not_blamed_on_a_step(tmp_path):
    done = binheft("shrink", "--check=false", cwd=planted(tmp_path / "p", {"Makefile": MAKE}))
    assert done.returncode == 2
    assert "testing it as it comes failed" in done.stderr and "--check none" in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--allow", "exeptions"), "did you mean 'exceptions'"),
        (("--metric", "striped"), "did you mean 'stripped'"),
        (("--builds", "0"), "1 or more"),
        (("--max-slowdown", "fast"), "takes a percentage"),
        (("--max-slowdown", "0.05"), "write 0.05% or 5%"),
        (("--max-slowdown", "5%"), "give --run"),
        (("--run", "./app | cat"), "needs a shell"),
        (("--build-system", "meson"), "has no meson.build"),
        (("--out", __file__), "is a file"),
    ],
)
def test_faulty_flags_are_refused_before_anything_is_built(tmp_path, flags, cause):
    folder = planted(tmp_path / "p", {"Makefile": MAKE})
    assert cause in refusal("shrink", *flags, cwd=folder)
    assert not (folder / "binheft-out").exists()
