"""Predictions against what a linker then does."""

import re

import pytest

from benchmarks.predictions import DATA_SECTIONS, size_of
from benchmarks.subjects import Build
from binheft.build.runtime import Switches, build_runtime
from binheft.build.toolchains import find_toolchain
from binheft.insights.savings import find_savings
from tests.insights.builds import (
    DEAD_IN_TABLES,
    PRELUDE,
    TABLES,
    TOOLS,
    build,
    items,
    outcome,
    relinked,
    symbol_names,
)
from tests.tools import binheft_json, refusal, run

DATA, CODE = "unreferenced-data", "unreferenced-code"


@pytest.mark.parametrize("tools", ["gcc", "clang", "msvc-style", "clang-arm64"])
def test_dead_tables_among_live_ones_are_what_a_relink_drops(tmp_path, tools):
    before, after = relinked(tmp_path, {"a.c": TABLES}, tools)
    found = outcome(before, after)
    assert found.actual >= sum(DEAD_IN_TABLES.values())
    assert found.from_objects == pytest.approx(found.actual, rel=0.02)
    assert found.from_image == pytest.approx(found.actual, rel=0.02)
    assert not found.wrongly_dead
    for inputs, exact in ((before.inputs, True), ([before.library], False)):
        savings = find_savings(inputs, top=0)
        assert items(savings, DATA) == DEAD_IN_TABLES
        assert next(f.exact for f in savings.findings if f.kind == DATA) is exact
    assert not items(find_savings([after.library]), DATA)


def test_zeroed_data_counts_in_memory_alone(tmp_path):
    savings = find_savings(build(tmp_path, {"a.c": TABLES}).inputs)
    finding = next(finding for finding in savings.findings if finding.kind == DATA)
    assert finding.vm - finding.file == DEAD_IN_TABLES["dead_zeros"]
    assert {item.origin for item in finding.items if item.name in DEAD_IN_TABLES} == {"a.o"}


@pytest.mark.parametrize(("tools", "flag"), [("gcc", "-fdata-sections"), ("msvc-style", "/Gw")])
def test_the_fix_names_this_toolchains_flag(tmp_path, tools, flag):
    built = build(tmp_path, {"a.c": TABLES}, tools)
    for inputs in (built.inputs, [built.library]):
        assert flag in next(f.fix for f in find_savings(inputs).findings if f.kind == DATA)


def test_it_says_how_much_stays_in_an_archive_that_is_not_compiled_again(tmp_path):
    client = "const int own[999] = {1}; int entry(int); API int api(int i) { return entry(i); }"
    before, after = relinked(tmp_path, {"client.c": client, "a.c": TABLES})
    run("ar", "rc", tmp_path / "built.a", before.inputs[1])
    partly = tmp_path / "partly.so"
    run(*TOOLS["gcc"].link, after.inputs[0], tmp_path / "built.a", "-o", partly)
    stays = size_of(partly, DATA_SECTIONS) - size_of(after.library, DATA_SECTIONS)

    notes = " ".join(find_savings([before.inputs[0], tmp_path / "built.a"]).notes)
    said = re.search(r"About ([\d.]+) KiB of what is unreferenced stays unless the archives", notes)
    assert float(said[1]) * 1024 == pytest.approx(stays, rel=0.02)
    assert "archives" not in " ".join(find_savings(before.inputs).notes)
    assert "any static library" in " ".join(find_savings([before.library]).notes)


@pytest.mark.parametrize("tools", ["gcc", "clang", "clang-arm64"])
def test_emitted_relocations_make_a_linked_image_exact(tmp_path, tools):
    built = build(tmp_path, {"a.c": TABLES}, tools, link_flags=["-Wl,--emit-relocs"])
    savings = find_savings([built.library], top=0)
    assert items(savings, DATA) == DEAD_IN_TABLES
    assert next(f.exact for f in savings.findings if f.kind == DATA)


@pytest.mark.parametrize("flags", [("-fno-pie", "-no-pie"), ("-fpie", "-pie")])
def test_an_executable_is_rooted_at_main(tmp_path, flags):
    source = TABLES.replace("API int entry(int i)", "int main(int i, char **words)")
    (tmp_path / "a.c").write_text("#define OPAQUE __attribute__((noinline))\n" + source)
    run("gcc", "-O2", flags[0], "-c", "a.c", cwd=tmp_path)
    run("gcc", flags[1], "a.o", "-o", "a", cwd=tmp_path)
    for name in ("a.o", "a"):
        savings = find_savings([tmp_path / name], top=0)
        assert items(savings, DATA) == DEAD_IN_TABLES
        assert "dead_function" in items(savings, CODE)
        assert not {"main", "helper"} & set(items(savings, CODE))


OFFSETS = """
#define FILL {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17}
static const int first[64] = FILL, from_one[65] = FILL, letters[66] = FILL, spare[67] = FILL;
static const int backwards[80] = FILL, last[96] = FILL;
int unused(int i) { return spare[i] + first[i]; }
API int one_based(long i) { return *(from_one - 1 + i); }
API int by_letter(long c) { return *(letters - 'A' + c); }
API const int *the_end(void) { return backwards + 80; }
API int tail(long i) { return last[i]; }
"""


@pytest.mark.parametrize("tools", ["gcc", "clang", "gcc-arm64", "msvc-style"])
def test_an_address_just_outside_a_table_still_keeps_it(tmp_path, tools):
    before, after = relinked(tmp_path, {"a.c": OFFSETS}, tools)
    kept = symbol_names(after.library)
    assert kept["from_one"] and kept["backwards"] and not kept["spare"]
    assert not outcome(before, after).wrongly_dead


ROOTS = """
int by_constructor[100] = {1}, by_destructor[101] = {1}, by_section[102] = {1};
int by_retained[103] = {1}, by_static_call[104] = {1}, by_nothing[105] = {1};
__attribute__((weak)) int overridden[106] = {1};
__attribute__((constructor)) static void start(void) { by_constructor[3]++; }
__attribute__((destructor)) static void stop(void) { by_destructor[3]++; }
__attribute__((section("hooks"), used)) static int *hook = by_section;
__attribute__((retain, used)) static int *retained = by_retained;
extern int *__start_hooks[];
OPAQUE static int callee(int i) { return by_static_call[i]; }
int uncalled(int i) { return by_nothing[i]; }
API int entry(int i) { return callee(i) + *__start_hooks[0] + overridden[i]; }
"""


@pytest.mark.parametrize("flags", [(), ("-ffunction-sections",)])
def test_every_kind_of_root_is_honoured(tmp_path, flags):
    sources = {"a.c": ROOTS, "b.c": "int overridden[300] = {2};"}
    built = build(tmp_path, sources, flags=flags)
    assert items(find_savings(built.inputs, top=0), DATA) == {"by_nothing": 420, "overridden": 424}
    # A linked image no longer shows what was retained.
    from_image = set(items(find_savings([built.library], top=0), DATA))
    assert from_image - {"retained", "by_retained"} == {"by_nothing"}


CLASSES = """
struct Fault { virtual ~Fault() {} };
struct Shape { virtual int area(int) const; };
inline const int shared[700] = {1, 2};
void risky(int);
"""
THROWING = {
    "a.cpp": CLASSES
    + """
    extern const int by_method[200] = {1}, by_handler[210] = {1}, by_nothing[220] = {1};
    namespace { struct Local { int code; }; }
    int Shape::area(int i) const { return by_method[i]; }
    API Shape *make() { return new Shape; }
    API int guarded(int i) {
      try { risky(i); } catch (Local &) { return by_handler[i]; } catch (Fault &) {}
      return shared[i];
    }""",
    "b.cpp": CLASSES + "API int other(int i) { return shared[i]; }",
}


@pytest.mark.parametrize("tools", ["gcc", "clang"])
def test_vtables_handlers_and_comdats_keep_what_they_use(tmp_path, tools):
    before, after = relinked(tmp_path, THROWING, tools)
    assert not outcome(before, after).wrongly_dead
    for inputs in (before.inputs, [before.library]):
        savings = find_savings(inputs, top=0)
        assert items(savings, DATA) == {"by_nothing": 880}
        assert not items(savings, "duplicate-data")


LITERALS = """
const char *dead_names[] = {"a name that only a dead table holds", "and one more of the same"};
const char *live_names[] = {"a name that a live table holds", "same"};
const char *uncalled(void) { return "words that only an uncalled function returns"; }
API const char *entry(int i) { return i > 1 ? "words of a function in use" : live_names[i]; }
"""


@pytest.mark.parametrize("tools", ["gcc", "clang"])
def test_each_literal_is_predicted_as_its_linker_treats_it(tmp_path, tools):
    before, after = relinked(tmp_path, {"a.c": LITERALS}, tools)
    old, new = before.library.read_bytes(), after.library.read_bytes()
    texts = ("a name that only a dead table holds", "words that only an uncalled function returns")
    leaving = {f'"{text}"' for text in texts if text.encode() in old and text.encode() not in new}
    assert leaving
    predicted = items(find_savings(before.inputs, top=0), DATA)
    assert {f'"{text}"' for text in texts} & set(predicted) == leaving


def _archive(tmp_path) -> Build:
    sources = {
        "api.c": "int used(int); API int entry(int i) { return used(i); }",
        "used.c": "const int a[100] = {1}, beside[200] = {1}; int used(int i) { return a[i]; }",
        "idle.c": "const int b[300] = {1}, idle[400] = {1}; API int more(int i) { return b[i]; }",
    }
    built = build(tmp_path, sources, flags=())
    run("ar", "rcs", tmp_path / "core.a", *built.inputs[1:])
    return Build(built.library, (built.inputs[0], tmp_path / "core.a"))


def test_only_the_members_that_are_needed_take_part(tmp_path):
    api, archive = _archive(tmp_path).inputs

    def dead(*arguments):
        findings = binheft_json("savings", *arguments)["findings"]
        found = next(f["items"] for f in findings if f["kind"] == DATA)
        return {item["name"]: item["origin"] for item in found if item["name"][0] != "["}

    assert dead(api, archive) == {"beside": "core.a(used.o)"}
    assert set(dead(api, archive, "--whole-archive")) == {"beside", "idle"}
    assert set(dead(archive, "--root", "used")) == {"beside"}
    assert set(dead(archive)) == {"a", "beside", "idle"}
    assert "did you mean 'used'" in refusal("savings", archive, "--root", "usde")


def test_files_that_cannot_be_linked_together_are_refused(tmp_path):
    elf = build(tmp_path / "elf", {"a.c": TABLES})
    coff = build(tmp_path / "coff", {"a.c": TABLES}, "msvc-style")
    assert "cannot be linked together" in refusal("savings", *elf.inputs, *coff.inputs)
    assert "is already linked" in refusal("savings", *elf.inputs, elf.library)


def test_data_that_is_only_exported_is_its_own_finding(tmp_path):
    built = build(tmp_path, {"a.c": TABLES}, flags=("-fvisibility=default",))
    only_exported = {
        name: size for name, size in DEAD_IN_TABLES.items() if name != "behind_dead_code"
    }
    for inputs in (built.inputs, [built.library]):
        savings = find_savings(inputs, top=0)
        assert not items(savings, DATA)
        assert items(savings, "exported-data") == only_exported
    assert items(find_savings(built.inputs, ["entry"], top=0), DATA) == DEAD_IN_TABLES


def test_code_that_cannot_be_read_is_never_called_dead(tmp_path):
    (tmp_path / "a.c").write_text("const int t[99] = {1}; int _start(int i) { return t[i]; }")
    run(
        "clang-19",
        "--target=mips-linux-gnu",
        "-O2",
        "-nostdlib",
        "-static",
        "-fuse-ld=lld",
        "a.c",
        "-o",
        "a",
        cwd=tmp_path,
    )
    savings = find_savings([tmp_path / "a"])
    assert not savings.bytes_of(DATA)
    assert any("unknown" in note for note in savings.notes)
    assert "cannot be read" in refusal("why", tmp_path / "a", "t")


def test_a_stripped_image_says_that_it_cannot_tell(tmp_path):
    savings = find_savings([build(tmp_path, {"a.c": TABLES}, link_flags=["-s"]).library])
    assert not savings.bytes_of(DATA)
    assert any("no symbol table" in note for note in savings.notes)


RELATIVE = """
static const int first[40] = {1}, second[41] = {2}, third[42] = {3}, idle[43] = {4};
static const char *const names[] = {"one", "two"};
static const int *const pointers[] = {first, second};
const int *unused(void) { return idle; }
API const void *entry(int i) {
  const void *all[] = {first, second, "some words", third, names, pointers};
  return all[i];
}
"""


def test_a_table_of_distances_keeps_what_it_lists(tmp_path):
    before, after = relinked(tmp_path, {"a.c": RELATIVE}, "clang")
    assert ".all.rel" in run("llvm-readelf-19", "-SW", *after.inputs)
    for inputs in (before.inputs, [before.library]):
        assert items(find_savings(inputs, top=0), DATA) == {"idle": 172}


ANCHORED = """
static int a[10] = {1}, idle[500] = {2}, b[10] = {3}, spare[520] = {4}, c = 5, d[40] = {6}, e = 7;
int *unused(int i) { return i ? idle : spare; }
API int entry(int i) { return a[i]++ + b[i]++ + c++ + d[i]++ + e++; }
"""


def test_variables_reached_from_a_section_anchor_are_live(tmp_path):
    before, after = relinked(tmp_path, {"a.c": ANCHORED}, "gcc-arm64")
    gone = set(symbol_names(before.library) - symbol_names(after.library))
    assert {"idle", "spare"} <= gone
    for inputs in (before.inputs, [before.library]):
        savings = find_savings(inputs, top=0)
        # The anchor is `idle`'s own address, so that one cannot be told from a variable in use.
        assert items(savings, DATA) == {"spare": 2080}
        assert not next(f.exact for f in savings.findings if f.kind == DATA)


def test_the_unwind_data_of_dead_code_leaves_rdata_too(tmp_path):
    cases = "".join(f"case {n}: return sink(i * {n + 3}) + {n};" for n in range(12))
    handlers = [f"handler{n}" for n in range(40)]
    source = "OPAQUE int sink(volatile int i) { return i; }\nconst int live[9] = {1};\n"
    for n, name in enumerate(handlers):
        source += f"static int {name}(int i) {{ switch (i + {n}) {{ {cases} }} return 0; }}\n"
    source += f"int (*const handlers[])(int) = {{{', '.join(handlers)}}};\n"
    source += "API int entry(int i) { return live[i] + sink(i); }"
    found = outcome(*relinked(tmp_path, {"a.c": source}, "msvc-style"))
    assert found.actual > 40 * (8 + 12 * 4)
    assert found.from_objects == pytest.approx(found.actual, rel=0.02)
    assert found.from_image == pytest.approx(found.actual, rel=0.1)


@pytest.mark.parametrize("toolchain", ["gcc", "clang-cl"])
def test_the_included_runtime_is_predicted(tmp_path, toolchain):
    def built(gc_data):
        switches = Switches(gc_data=gc_data)
        made = build_runtime(find_toolchain(toolchain), tmp_path / str(gc_data), switches)
        return Build(made.library, (*made.objects, made.archive))

    found = outcome(built(False), built(True))
    assert found.actual > 50_000
    assert found.from_objects == pytest.approx(found.actual, rel=0.02)
    assert found.from_image == pytest.approx(found.actual, rel=0.02)
    assert not found.wrongly_dead


def test_nothing_is_dead_while_a_member_holds_only_compiler_ir(tmp_path):
    table = build(tmp_path, {"table.c": "const int table[99] = {1}; API int f(void) { return 1; }"})
    (tmp_path / "user.c").write_text("extern const int table[]; int g(int i) { return table[i]; }")
    run("clang-19", "-flto", "-c", "user.c", cwd=tmp_path)
    run("llvm-ar-19", "rcs", "mixed.a", *table.inputs, "user.o", cwd=tmp_path)
    savings = find_savings([tmp_path / "mixed.a"])
    assert not savings.bytes_of(DATA)
    assert any("are unknown" in note and "IR" in note for note in savings.notes)


def test_flags_that_do_not_apply_are_refused(tmp_path):
    built = build(tmp_path, {"a.c": TABLES, "b.c": "int other;"})
    assert "are for objects" in refusal("savings", built.library, "--linker", "LLD")
    assert "one linked file" in refusal("savings", *built.inputs, "--map", built.library)


PORTABLE = """
static const int spare[90] = {1}, live[100] = {2};
const int dead[200] = {3};
int unused(int i) { return dead[i] + spare[i]; }
OPAQUE static int callee(int i) { return live[i]; }
int main(int count, char **words) { return callee(count) + 1; }
"""


@pytest.mark.parametrize(
    "target",
    ["arm64-apple-macos", "x86_64-apple-macos", "i386-linux-gnu", "i686-pc-windows-msvc"],
)
def test_objects_of_other_systems(tmp_path, target):
    (tmp_path / "a.c").write_text(PRELUDE + PORTABLE)
    run("clang-19", f"--target={target}", "-O2", "-c", "a.c", "-o", "a.o", cwd=tmp_path)
    assert items(find_savings([tmp_path / "a.o"], top=0), DATA).keys() == {"dead", "spare"}


@pytest.mark.parametrize("target", ["mips-linux-gnu", "thumbv7m-none-eabi", "riscv64"])
def test_where_instructions_are_not_read_the_figure_is_a_safe_estimate(tmp_path, target):
    (tmp_path / "a.c").write_text(PRELUDE + PORTABLE)
    flags = (f"--target={target}", "-O2", "-ffunction-sections")
    run("clang-19", *flags, "-c", "a.c", "-o", "a.o", cwd=tmp_path)
    savings = find_savings([tmp_path / "a.o"], top=0)
    # On MIPS every reference to the section seems to point at its start, where `dead` is.
    assert items(savings, DATA).keys() - {"spare"} == (set() if "mips" in target else {"dead"})
    assert {f.exact for f in savings.findings if f.kind in (DATA, "collected-sections")} == {False}
