"""The printed advice is followed, and must give what was said."""

import re
import subprocess

import pytest

from benchmarks.predictions import advised_flags, size_of
from binheft.insights.checks import is_signature, is_source_path
from binheft.insights.savings import find_savings
from binheft.model.savings import LeftOut
from tests.insights.builds import build, finding, items
from tests.tools import binheft, binheft_json, run

LOADED = r"\.(text|eh_frame|gcc_except|rela?\.|relr\.|plt|got|dyn|gnu\.(hash|version)|rodata|data)"


def followed(folder, sources, tools, kind, flags=(), link_flags=(), sections=LOADED):
    """The findings of a build, and the bytes that the advice of one of them takes from it."""
    before = build(folder / "before", sources, tools, flags, link_flags).library
    savings = find_savings([before], top=0)
    fix = finding(savings, kind).fix
    flags = (*flags, *advised_flags(fix, "compile"))
    link_flags = (*link_flags, *advised_flags(fix, "link"))
    after = build(folder / "after", sources, tools, flags, link_flags).library
    assert not find_savings([after]).bytes_of(kind)
    return savings, size_of(before, sections) - size_of(after, sections)


TWINS = """
struct Guard { Guard(); ~Guard(); }; int use(void *, int); int quiet(int) noexcept;
template <int N> OPAQUE int leaf(int i) noexcept { return quiet(i) * quiet(i + 1); }
template <int N> OPAQUE int stem(int i) noexcept { return leaf<N>(i) + leaf<N>(i * 3); }
template <int N> OPAQUE int guarded(int i) { Guard a, b; return use(&a, i) + use(&b, i); }
template <int... N> int all(int i) { return ((stem<N>(i) + guarded<N>(i)) + ...); }
API int entry(int i) { return all<NUMBERS>(i); }
""".replace("NUMBERS", ", ".join(map(str, range(40))))


@pytest.mark.parametrize("tools", ["gcc", "clang"])
def test_lld_folds_callers_of_twins_but_no_function_with_an_exception_table(tmp_path, tools):
    flags, kind = ("-std=c++17", "-fno-ipa-icf" if tools == "gcc" else "-w"), "identical-functions"
    savings, saved = followed(
        tmp_path, {"a.cpp": TWINS}, tools, kind, flags, ["-fuse-ld=lld"], r"\.text"
    )
    assert savings.bytes_of(kind) == pytest.approx(saved, rel=0.02)
    assert {re.search(r"\w+<", name)[0] for name in items(savings, kind)} == {"leaf<", "stem<"}
    assert finding(savings, kind).counted


CALLERS = """
int use(int); static OPAQUE int local(int i) { return use(i) * use(i + 1); }
API int named(int i) { return use(i) + 1; }
#define TWIN(n) static OPAQUE int near##n(int i) { return local(i) * local(i + 2); } \\
  API int alias##n(int i) __attribute__((alias("named"))); \\
  static OPAQUE int far##n(int i) { return alias##n(i) * alias##n(i + 2) * use(3); } \\
  API int (*both##n[])(int) = {near##n, far##n};
""" + "".join(f"TWIN({n}) " for n in range(30))


@pytest.mark.parametrize("tools", ["clang", "clang-arm64"])
def test_in_objects_calls_are_equal_by_their_place_but_to_exports_by_name(tmp_path, tools):
    flags = ("-fsemantic-interposition",)
    before = build(tmp_path, {"a.c": CALLERS}, tools, flags)
    split = (*flags, "-ffunction-sections")
    after = build(tmp_path / "after", {"a.c": CALLERS}, tools, split, ["-Wl,--icf=all"])
    saved = size_of(before.library, r"\.text") - size_of(after.library, r"\.text")
    savings = find_savings(before.inputs, top=0)
    assert savings.bytes_of("identical-functions") == pytest.approx(saved, rel=0.02)
    assert [name[:4] for name in items(savings, "identical-functions")] == ["near"]


def test_exception_tables_that_list_types_fold_unseen_so_their_figure_is_not_counted(tmp_path):
    source = TWINS.replace(
        "{ Guard a, b; return use(&a, i) + use(&b, i); }",
        "{ try { return use(0, i); } catch (int) { return 0; } }",
    )
    flags, kind, tables = ("-std=c++17",), "identical-function-tables", r"\.(eh_frame|gcc_except)"
    savings, saved = followed(tmp_path, {"a.cpp": source}, "clang", kind, flags, (), tables)
    assert savings.bytes_of(kind) < 0.9 * saved
    assert finding(savings, kind).left_out == LeftOut.UNCERTAIN


def test_folding_is_not_in_the_total_where_it_takes_another_linker(tmp_path):
    library = build(tmp_path, {"a.cpp": TWINS}, flags=("-fno-ipa-icf",)).library
    found = finding(find_savings([library]), "identical-functions")
    assert (found.left_out, "-fuse-ld=lld" in found.fix) == (LeftOut.TOOLCHAIN, True)


POINTERS = "const char *const {}[] = {{" + ", ".join(f'"w{n}"' for n in range(900)) + "}};"


@pytest.mark.parametrize("tools", ["gcc", "clang"])
def test_packing_relocations(tmp_path, tools):
    source = POINTERS.format("t") + "API const char *word(int i) { return t[i]; }"
    savings, saved = followed(tmp_path, {"a.c": source}, tools, "packable-relocations")
    assert savings.predicted()["pack-relocations"] == pytest.approx(saved, rel=0.02)
    assert finding(savings, "packable-relocations").counted


def test_the_relocations_of_a_dead_table_count_once(tmp_path):
    source = POINTERS.format("t") + POINTERS.format("idle")
    source += "API const char *word(int i) { return t[i]; }"
    savings, saved = followed(tmp_path, {"a.c": source}, "clang", "unreferenced-tables")
    assert savings.predicted()["collect"] == pytest.approx(saved, rel=0.02)
    assert finding(savings, "packable-relocations").items[0].count == pytest.approx(900, abs=5)


def _chain(count):
    functions = (f"API int f{n}(int i) {{ return f{n + 1}(i) * {n + 2}; }}" for n in range(count))
    return f"int f{count}(int);" + "\n".join(reversed(list(functions)))


@pytest.mark.parametrize("tools", ["gcc", "gcc-arm64"])
def test_calls_to_its_own_functions(tmp_path, tools):
    savings, saved = followed(tmp_path, {"a.c": _chain(100)}, tools, "calls-to-itself")
    found = finding(savings, "calls-to-itself")
    assert (found.bytes, found.counted) == (pytest.approx(saved, rel=0.02), False)
    assert len(found.items) == 99


def test_unwind_tables_of_c(tmp_path):
    savings, saved = followed(tmp_path, {"a.c": _chain(100)}, "gcc", "unwind-tables")
    assert savings.bytes_of("unwind-tables") == pytest.approx(saved, rel=0.05)


def test_exports_that_leak_from_the_standard_library(tmp_path):
    source = """#include <map>
    #include <string>
    #include <vector>
    template class std::vector<std::string>;
    extern "C" API int entry(int i) { return std::map<int, int>()[i]; }"""
    (tmp_path / "api.map").write_text("{ global: entry; local: *; };")
    before = build(tmp_path / "before", {"a.cpp": source}).library
    after = build(
        tmp_path, {"a.cpp": source}, link_flags=[f"-Wl,--version-script={tmp_path}/api.map"]
    ).library
    found, tables = (
        finding(find_savings([before], top=0), "leaked-exports"),
        r"\.(dyn|gnu\.(hash|version))",
    )
    assert found.bytes == pytest.approx(size_of(before, tables) - size_of(after, tables), rel=0.1)
    assert (found.left_out, "entry" in [item.name for item in found.items]) == (LeftOut.API, False)
    assert not find_savings([after]).bytes_of("leaked-exports")


@pytest.mark.parametrize("tools", ["gcc", "clang", "msvc-style"])
def test_signatures_and_paths_of_checks(tmp_path, tools):
    signature = "__FUNCSIG__" if tools == "msvc-style" else "__PRETTY_FUNCTION__"
    source = "namespace deep { template <int N> struct Box { const char *get(int) const; }; }\n"
    for n in range(40):
        source += f'#line 1 "/home/builder/the/project/src/part{n:02}.cpp"\n'
        source += f"template <> API const char *deep::Box<{n}>::get(int i) const "
        source += f"{{ return i ? __FILE__ : {signature}; }}\n"
    library = build(tmp_path, {"a.cpp": source}, tools).library
    savings, content = find_savings([library], top=0), library.read_bytes()
    signatures = re.findall(rb"const char ?\* ?(?:__cdecl )?deep::Box[^\0]*\0", content)
    assert savings.bytes_of("function-signatures") == sum(map(len, signatures)) > 0
    assert savings.bytes_of("source-paths") == 40 * 41
    assert "binheft shrink" in binheft("savings", library).stdout


def test_messages_and_conditions_are_no_signatures_or_paths():
    others = [
        b"llvm::isa<T>(x) && is_valid(y)",
        b"std::vector: could not reserve (too large)",
        b"ns::f(x) == ns::g(y)",
        b"see the file in docs/main.c",
        b"/etc/app/config.json",
    ]
    assert not [text for text in others if is_signature(text) or is_source_path(text)]


@pytest.mark.parametrize(("level", "said"), [("-O3", True), ("-Os", False)])
def test_the_recorded_level_of_optimisation(tmp_path, level, said):
    library = build(tmp_path, {"a.c": _chain(3)}, flags=("-g", level)).library
    hints = [
        hint for hint in binheft_json("savings", library)["hints"] if hint["kind"] == "optimization"
    ]
    assert [level in hint["title"] and "-Os" in hint["fix"] for hint in hints] == [True] * said


def test_a_library_whose_api_is_its_data_could_lose_nothing(tmp_path):
    library = build(tmp_path, {"a.c": "API const int api[9000] = {1};"}, link_flags=["-s"]).library
    savings = find_savings([library])
    assert (savings.totals["file"], finding(savings, "exported-data").left_out) == (0, LeftOut.API)


def test_what_patchelf_leaves_behind(tmp_path):
    library = build(tmp_path, {"a.c": _chain(500)}, link_flags=["-s"]).library
    names = size_of(library, r"\.dynstr")
    for n in range(3):
        run("patchelf", "--add-needed", f"libother{n}.so", library)
    assert find_savings([library]).bytes_of("patchelf-leftovers") >= 3 * names


def test_wasm_ld_takes_every_flag_that_it_is_advised(tmp_path):
    (tmp_path / "a.c").write_text(
        "#define API\n" + POINTERS.format("t") + _chain(50) + "void *g() { return t; }"
    )
    command = ["clang-19", "--target=wasm32", "-w", "-g", "-nostdlib", "a.c", "-o", "a.wasm"]
    command += ["-Wl,--no-entry,--export-all,--allow-undefined"]
    run(*command, cwd=tmp_path)
    savings = find_savings([tmp_path / "a.wasm"])
    fixes = {own.fix for own in (*savings.findings, *savings.hints)}
    assert any(advised_flags(fix, "link") for fix in fixes)
    for fix in fixes:
        done = subprocess.run(
            [*command, *re.findall(r"(?<= )-[fWO]\S*[^ .,]", fix)],
            cwd=tmp_path,
            capture_output=True,
        )
        assert (done.returncode, done.stderr) == (0, b""), fix


def test_firmware_is_told_its_flash_and_ram(tmp_path):
    source = """int idle_state[100] = {1}, idle_zeros[50] = {0}; const int idle_table[200] = {2};
    int count; void Reset_Handler(void) { for (;;) count++; }
    const int by_handler[70] = {3}; void tick(void) { count = by_handler[count]; }
    __attribute__((section(".vectors"), used))
    void *const vectors[] = {(void *)0x20001000, Reset_Handler, tick};"""
    (tmp_path / "a.c").write_text(source)
    (tmp_path / "a.ld").write_text("""ENTRY(Reset_Handler)
    MEMORY { FLASH : ORIGIN = 0x8000000, LENGTH = 64K RAM : ORIGIN = 0x20000000, LENGTH = 8K }
    SECTIONS { .flash.text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } >FLASH
      .data : { *(.data*) } >RAM AT>FLASH .bss : { *(.bss*) } >RAM }""")
    flags = (
        "-mcpu=cortex-m3",
        "-mthumb",
        "-Os",
        "-g",
        "-nostdlib",
        "-fno-section-anchors",
        "-Ta.ld",
    )
    run("arm-none-eabi-gcc", *flags, "a.c", "-o", "a.elf", cwd=tmp_path)
    totals = binheft_json("savings", tmp_path / "a.elf")["totals"]
    assert (totals["flash"], totals["ram"]) == (400 + 800, 400 + 200)
