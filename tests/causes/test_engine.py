"""One edit at a time: the cause is the edit, and not the symbols that it moved."""

from pathlib import PurePath

import pytest

from binheft.model.causes import CauseKind, folded
from tests.causes.project import GCC, GXX, api, build, causes_between, code_size, edit
from tests.tools import run

CLANG = ("clang-19", *GCC[1:])
CHECK = "static inline __attribute__((always_inline)) void check(int x) {{ {} }}\n".format
TRAP = "if (x < 0) __builtin_trap();"
REPORT = 'if (x < 0) fprintf(stderr, "%d %d %d", x, x * x, x / 7);'
STDIO = "#include <stdio.h>\n"
CALLERS = {"api.c": '#include "check.h"\n' + api(40)}
SORTING = "#include <algorithm>\n#include <map>\n#include <string>\n#include <vector>\n"


def file_of(cause) -> str:
    return PurePath(cause.source).name


@pytest.mark.parametrize("earlier", ["", TRAP])
@pytest.mark.parametrize("compiler", [GCC, CLANG, (*GCC, "-D_FORTIFY_SOURCE=2"), GXX], ids=" ".join)
def test_a_header_function_that_grew_everywhere_is_one_row(tmp_path, compiler, earlier):
    sources = CALLERS | {"check.h": CHECK(earlier)}
    causes = edit(tmp_path, sources, {"check.h": STDIO + CHECK(REPORT)}, compiler, metric="code")
    main = causes.main
    assert (main.kind, file_of(main), main.count) == (CauseKind.INLINED, "check.h", 40)
    assert main.name in ("check", "check(int)")
    assert (
        main.delta > (code_size(tmp_path / "new/lib.so") - code_size(tmp_path / "old/lib.so")) / 2
    )
    assert not any(row.name.startswith("api") for row in causes.rows)
    assert PurePath(causes.sources[0].name).name == "check.h"


def test_a_helper_that_is_called_anew_blames_its_caller(tmp_path):
    helper = {"check.h": STDIO + CHECK(REPORT)}
    extra = "int extra(int *p) {{ {} return *p; }}".format
    calls = "".join(f"check(p[{i}]);" for i in range(20))
    header = '#include "check.h"\n'
    sources = CALLERS | helper | {"extra.c": header + extra("check(*p);")}
    main = edit(tmp_path, sources, {"extra.c": header + extra(calls)}).main
    assert (main.name, file_of(main)) == ("extra", "extra.c")


def test_a_helper_that_calls_another_anew_is_the_cause(tmp_path):
    inner = STDIO + CHECK(REPORT).replace("check", "inner")
    others = '#include "check.h"\n' + api(5, "inner(y); return {i};").replace("api", "other")
    sources = CALLERS | {"check.h": inner + CHECK(TRAP), "other.c": others}
    main = edit(tmp_path, sources, {"check.h": inner + CHECK(f"inner(x + 1); {TRAP}")}).main
    assert (main.name, main.count) == ("check", 40)


def test_a_helper_that_is_no_longer_inlined_keeps_its_calls(tmp_path):
    grown = STDIO + f"static __attribute__((noinline)) void check(int x) {{ {REPORT} }}"
    main = edit(tmp_path, CALLERS | {"check.h": CHECK("")}, {"check.h": grown}, metric="code").main
    assert (main.name, file_of(main), main.callers) == ("check", "check.h", 40)


@pytest.mark.parametrize("debug", ["-g", "-g0"])
def test_instantiations_go_to_the_function_that_needs_them(tmp_path, debug):
    source = (SORTING + "int tidy(std::vector<std::string> &v) {{ {} return v.size(); }}").format
    work = "std::stable_sort(v.begin(), v.end()); std::map<std::string, int> m; m[v[0]]++;"
    sources = {"tidy.cpp": source(""), "api.cpp": api(3, "return x * {i};")}
    causes = edit(tmp_path, sources, {"tidy.cpp": source(work)}, (*GXX, debug), metric="code")
    main = causes.main
    assert main.name.startswith("tidy(") and main.delta > 0.9 * causes.delta
    assert not main.dependency and main.part_count > 3 and "std::" in main.parts[0].name
    assert file_of(main) == ("tidy.cpp" if debug == "-g" else "")

    old, new = (tmp_path / side / "lib.so" for side in ("old", "new"))
    without_files = causes_between(old, new, "code", files=False)
    assert without_files.main.kind is CauseKind.INSTANCES
    assert file_of(without_files.main) == "tidy.cpp"
    assert any("built file" in note for note in without_files.notes)


def test_instantiations_of_an_inlined_function_go_to_that(tmp_path):
    helper = (SORTING + "inline __attribute__((always_inline)) void check(int x) {{ {} }}").format
    work = "extern std::vector<long> seen; std::stable_sort(seen.begin() + x, seen.end());"
    sources = {"api.cpp": '#include "check.h"\n' + api(4), "check.h": helper(TRAP)}
    causes = edit(tmp_path, sources, {"check.h": helper(TRAP + work)}, GXX, metric="code")
    assert causes.main.name == "check(int)" and causes.main.delta > 0.85 * causes.delta


def test_a_template_that_grew_is_one_row(tmp_path):
    template = (
        STDIO + "template <int N> __attribute__((noinline)) int scale(int x) {{ {} return x * N; }}"
    )
    sources = {
        "api.cpp": '#include "scale.h"\n' + api(8, "return scale<{i}>(x) + y;"),
        "scale.h": template.format(""),
    }
    main = edit(tmp_path, sources, {"scale.h": template.format(REPORT)}, GXX, metric="code").main
    assert (main.name, file_of(main), main.count) == ("scale<>", "scale.h", 8)


@pytest.fixture(scope="module")
def archive(tmp_path_factory) -> str:
    """Prebuilt, with members that use one another and functions that nothing uses."""
    folder = tmp_path_factory.mktemp("archive")
    unused = api(12, "return x * {i} / (y + {i});")
    (folder / "a.c").write_text(
        "int second(int); int first(int x) { return second(x) + 1; }" + unused
    )
    table = "static const int table[5000] = {1}; int second(int x) { return table[x]; }"
    (folder / "b.c").write_text(table + unused.replace("api", "more"))
    run("gcc", "-O2", "-fPIC", "-c", "a.c", "b.c", cwd=folder)
    run("ar", "rc", "libdep.a", "a.o", "b.o", cwd=folder)
    return str(folder / "libdep.a")


@pytest.mark.parametrize(
    ("flag", "dependency"),
    [("-g", "the library of first"), ("-g0", ""), ("-Wl,-Map=lib.map", "libdep.a")],
)
def test_linked_library_code_goes_to_its_first_user(tmp_path, archive, flag, dependency):
    source = (
        "int first(int); int use(int x) {{ return {}; }} int same(int x) {{ return x; }}".format
    )
    command = (*GCC, archive, flag)
    causes = edit(tmp_path, {"use.c": source("x")}, {"use.c": source("first(x) * 9")}, command)
    assert causes.main.name == "use" and causes.main.delta > 20000 + 24 * 16
    assert not any(row.name.startswith(("api", "more", "table")) for row in causes.rows)
    assert causes.main.dependency == dependency


def test_a_library_that_no_edit_leads_to_is_a_dependency(tmp_path, archive):
    whole = ("-Wl,--whole-archive", archive, "-Wl,--no-whole-archive")
    command = (*GCC, "-Wl,-Map=lib.map")
    main = edit(tmp_path, {"use.c": "int use(void) { return 1; }"}, {}, command, whole).main
    assert (main.kind, main.name) == (CauseKind.DEPENDENCY, "libdep.a") and main.delta > 20000


def test_a_new_shared_library_is_named(tmp_path):
    source = "double cbrt(double); double root(double x) {{ return {}; }}".format
    edited = {"a.c": source("cbrt(x) + cbrt(x * x + 3) / x")}
    causes = edit(tmp_path, {"a.c": source("x")}, edited, more=("-lm",))
    assert (causes.main.name, causes.main.dependency) == ("root", "libm.so.6")


def test_a_new_table_is_its_own_cause_and_a_rename_is_not(tmp_path):
    source = "const char {0}[30000] = {{1}}; {1} int get(int i) {{ return {0}[i] + {2}; }}".format
    edited = {"a.c": source("kCrcTable", "static const char added[20000] = {1};", "added[i]")}
    causes = edit(tmp_path, {"a.c": source("crc_table", "", "1")}, edited, metric="rodata")
    assert (causes.main.name, causes.main.delta) == ("added", 20000)
    renamed = [(row.renamed_from, row.name, row.delta) for row in causes.rows if row.renamed_from]
    assert renamed == [("crc_table", "kCrcTable", 0)]


LOOPS = {"api.c": api(12, "int s = 0; while (x--) s += y * x ^ {i}; return s;")}


@pytest.mark.parametrize(
    ("compiler", "more", "name"),
    [
        (GCC, "-O0", "-O0 in place of -O2"),
        (GCC, "-funroll-loops", "-funroll-loops added"),
        ((*CLANG, "-grecord-command-line"), "-O0", "-O0 in place of -O2"),
        (CLANG, "-fstack-protector-all", "-fstack-protector added, it seems"),
    ],
)
def test_a_flag_is_named(tmp_path, compiler, more, name):
    causes = edit(tmp_path, LOOPS, {}, compiler, (more,), metric="code")
    assert (causes.main.kind, causes.main.name, causes.main.count) == (CauseKind.FLAGS, name, 12)


def test_another_compiler_is_named(tmp_path):
    old, new = build(tmp_path / "old", LOOPS, *GCC), build(tmp_path / "new", LOOPS, *CLANG)
    main = causes_between(old, new, "code").main
    assert main.kind is CauseKind.COMPILER
    assert main.name.startswith("clang 19") and " in place of GCC " in main.name


def test_a_flag_that_changed_nothing_is_only_noted(tmp_path):
    extra = (STDIO + "int extra(int x) {{ {} return x; }}").format
    sources = LOOPS | {"extra.c": extra("")}
    causes = edit(tmp_path, sources, {"extra.c": extra(REPORT)}, more=("-fno-common",))
    assert causes.main.name == "extra"
    assert any("-fno-common added" in note for note in causes.notes)


def test_without_debug_information_no_caller_is_singled_out(tmp_path):
    sources = CALLERS | {"check.h": CHECK(TRAP)}
    causes = edit(
        tmp_path, sources, {"check.h": STDIO + CHECK(REPORT)}, (*GCC, "-g0"), metric="code"
    )
    assert (causes.main.name, causes.main.count) == ("new calls to fprintf", 40)
    arithmetic = "extern volatile int seen; seen = seen / x + seen % (x + 3);"
    causes = edit(tmp_path, sources, {"check.h": CHECK(arithmetic)}, (*GCC, "-g0"), metric="code")
    assert (causes.main.kind, causes.main.count) == (CauseKind.SHARED, 40)
    assert any("Build with -g" in note for note in causes.notes)


def test_a_stripped_file_says_that_the_cause_is_unknown(tmp_path):
    source = "static const char t[{}] = {{1}}; int get(int i) {{ return t[i]; }}".format
    causes = edit(tmp_path, {"a.c": source(10)}, {"a.c": source(90000)}, (*GCC, "-s"))
    assert causes.main.kind is CauseKind.UNKNOWN or causes.main.name == "get"
    assert causes.main.delta > 85000


def test_folded_rows_still_add_up(tmp_path):
    tables = "".join(f"const char t{i}[{128 + 32 * i}] = {{1}};" for i in range(520))
    causes = edit(tmp_path, {"a.c": "int a;"}, {"b.c": tables}, metric="rodata")
    rows = folded(causes.rows, 5)
    assert [row.name for row in rows[:2]] == ["t519", "t518"]
    assert sum(row.delta for row in rows) == causes.delta
    assert sum(row.count for row in rows if row.kind is CauseKind.OTHERS) >= 515


def test_a_table_in_a_new_file_is_named_with_that_file(tmp_path):
    user = "extern const char big[]; int get(int i) {{ return {}; }}".format
    edited = {"a.c": user("big[i]"), "tables.c": "const char big[50000] = {1};"}
    main = edit(tmp_path, {"a.c": user("i")}, edited).main
    assert (main.name, file_of(main), main.dependency) == ("big", "tables.c", "")


@pytest.mark.parametrize("debug", ["-g", "-g0"])
def test_a_new_file_of_the_project_is_no_dependency(tmp_path, debug):
    causes = edit(tmp_path, {"a.c": "int a(void) { return 1; }"}, LOOPS, (*GCC, debug))
    assert causes.main.name.startswith("api")
    assert not any(row.dependency or row.kind is CauseKind.DEPENDENCY for row in causes.rows)


def test_a_new_function_answers_for_the_library_that_it_calls(tmp_path, archive):
    edited = {"new.c": "int first(int); int fresh(int x) { return first(x) * 9; }"}
    main = edit(tmp_path, {"a.c": "int a(void) { return 1; }"}, edited, (*GCC, archive)).main
    assert (main.name, main.dependency) == ("fresh", "the library of first")


def test_a_runtime_that_is_now_linked_statically_is_named(tmp_path):
    sources = {"api.cpp": api(5, "if (x == {i}) throw y; return *new int(y);")}
    causes = edit(tmp_path, sources, {}, GXX, ("-static-libstdc++",), metric="code")
    assert causes.main.kind is CauseKind.DEPENDENCY and "libstdc++.so.6" in causes.main.name
    assert causes.main.delta > 0.9 * causes.delta


def test_an_upheaval_is_not_pinned_on_one_function(tmp_path):
    def source(prefix, step):
        tables = "".join(f"char {prefix}{i}[{1 + i % 7 * step}];" for i in range(2100))
        return {"a.c": f"{tables} char *get(void) {{ return {prefix}0; }}"}

    causes = edit(tmp_path, source("earlier", 1), source("later", 3))
    assert not causes.main.parts
    assert any("Much came and went" in note for note in causes.notes)


def test_a_build_that_alone_is_stripped_blames_no_symbol(tmp_path):
    causes = edit(tmp_path, LOOPS, {}, more=("-s",), metric="file")
    assert [row.kind for row in causes.rows] == [CauseKind.UNKNOWN]


def test_a_flag_that_clang_did_not_record_singles_out_no_function(tmp_path):
    causes = edit(tmp_path, LOOPS, {}, CLANG, ("-O0",), metric="code")
    assert (causes.main.kind, causes.main.count) == (CauseKind.SHARED, 12)
    assert any("-grecord-command-line" in note for note in causes.notes)


def test_a_vendored_header_goes_to_the_function_that_begins_to_use_it(tmp_path):
    always = "static inline __attribute__((always_inline))"
    header = STDIO + f"{always} void put(int x) {{ {REPORT} }}\n"
    header += "".join(f"{always} void as{i}(int x) {{ put(x + {i}); }}\n" for i in range(5))
    source = '#include "vendored.h"\nvoid show(int x) {{ {} }}'.format
    sources = {"vendored.h": header, "a.c": source("")}
    main = edit(tmp_path, sources, {"a.c": source("as0(x); as1(x); as2(x); as3(x); as4(x);")}).main
    assert main.name == "show"


def test_a_helper_that_was_empty_and_has_two_callers_is_the_cause(tmp_path):
    sources = {"api.c": '#include "check.h"\n' + api(2), "check.h": CHECK("")}
    assert edit(tmp_path, sources, {"check.h": STDIO + CHECK(REPORT)}).main.name == "check"


def test_a_helper_that_stays_inlined_in_some_callers_only_is_the_cause(tmp_path):
    source = (
        STDIO + "static inline void check(int x) {{ {} }}\n"
        "__attribute__((flatten)) int near(int x) {{ check(x); return x; }}\n"
        "int far(int x) {{ check(x); check(x + 1); check(x + 2); return x; }}"
    ).format
    grown = TRAP + "".join(REPORT.replace("< 0", f"== {case}") for case in range(9))
    causes = edit(tmp_path, {"a.c": source(TRAP)}, {"a.c": source(grown)}, metric="code")
    assert " t check" in run("nm", tmp_path / "new/lib.so")
    assert (causes.main.name, causes.main.kind) == ("check", CauseKind.INLINED)


def test_a_table_that_moved_and_grew_a_little_is_not_blamed_for_a_new_one(tmp_path):
    source = "namespace {} {{ extern const char table[{}] = {{1}}; }} {}".format
    edited = {"a.cpp": source("v2", 9200, "extern const char added[2000] = {3};")}
    causes = edit(tmp_path, {"a.cpp": source("v1", 9000, "")}, edited, GXX, metric="rodata")
    assert [(row.name, row.delta) for row in causes.rows[:2]] == [
        ("added", 2000),
        ("v2::table", 200),
    ]
