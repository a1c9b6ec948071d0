"""A figure is exact, or in the total, only if a relink comes that near to it."""

from pathlib import Path

import pytest

from benchmarks.predictions import DATA_SECTIONS, Followed, advised_flags, size_of
from binheft.insights.margins import bounded
from binheft.insights.savings import find_savings
from binheft.model.savings import Finding, LeftOut
from tests.insights.builds import PRELUDE, build, finding, items, relinked
from tests.tools import binheft, run

DATA, CODE = "unreferenced-data", "unreferenced-code"


def exact(size):
    return Finding(DATA, "Title", size, size, size, True, "Do it.", ())


@pytest.mark.parametrize(
    ("size", "is_exact", "counted"),
    [(5100, True, True), (5099, False, True), (1100, False, True), (1099, False, False)],
)
def test_a_margin_is_held_against_the_least_that_could_be_saved(size, is_exact, counted):
    (judged,) = bounded([exact(size)], {"one": 30, "the larger": 70})
    assert (judged.exact, judged.counted) == (is_exact, counted)
    assert judged.fix.endswith("off by 100 B, as the larger.") != counted


@pytest.mark.parametrize(
    ("saved", "afterwards", "missed"),
    [(10, None, False), (11, None, True), (0, None, True), (10, exact(1), True)],
)
def test_the_benchmark_spares_no_small_figure(saved, afterwards, missed):
    assert Followed(DATA, saved, exact(10), None, afterwards).is_missed == missed


def _among_aligned_tables(dead):
    tables = [f"_Alignas(32) char t{n}[{33 + n}] = {{1}}; char c{n} = 1;" for n in range(20)]
    uses = " + ".join(f"t{n}[i]++ + c{n}++" for n in range(20))
    idle, entry = f"char idle[{dead}] = {{1}};", f"API int f(int i) {{ return {uses}; }}"
    return {"a.c": "\n".join([idle, *tables, entry])}


@pytest.mark.parametrize(
    ("dead", "is_exact", "counted"), [(90, False, False), (4000, False, True), (40000, True, True)]
)
def test_padding_that_may_shift_outweighs_a_small_saving(tmp_path, dead, is_exact, counted):
    before, after = relinked(tmp_path, _among_aligned_tables(dead))
    saved = size_of(before.library, DATA_SECTIONS) - size_of(after.library, DATA_SECTIONS)
    found = finding(find_savings(before.inputs), DATA)
    assert (found.exact, found.counted) == (is_exact, counted)
    assert not Followed(DATA, saved, None, found, None).is_missed
    assert ("padding between what stays" in binheft("savings", *before.inputs).stdout) != counted


def _dylib(folder, sources, *flags):
    for name, text in sources.items():
        (folder / name).write_text(PRELUDE + text)
        target = "--target=x86_64-apple-macos11"
        run("clang-19", target, "-O2", "-fvisibility=hidden", "-c", name, cwd=folder)
    objects = [(folder / name).with_suffix(".o") for name in sources]
    library = folder / f"library{len(flags)}.dylib"
    platform = ("-arch", "x86_64", "-platform_version", "macos", "11", "11", "-install_name", "a")
    run("ld64.lld-19", "-dylib", *platform, *flags, *objects, "-o", library)
    return library, objects


def test_a_weak_function_that_two_mach_o_objects_have_is_dropped_once(tmp_path):
    shared = "inline OPAQUE int shared(volatile int i) { return i * i * i + i / 7; }\n"
    sources = {
        f"{name}.cpp": f"{shared}API int {name}(int i) {{ return shared(i); }}" for name in "ab"
    }
    before, objects = _dylib(tmp_path, sources)
    after, _ = _dylib(tmp_path, sources, "-dead_strip")
    assert find_savings(objects).bytes_of(CODE) == size_of(before, "__text") - size_of(
        after, "__text"
    )


def test_what_ld64_is_told_to_strip_leaves_the_exports(tmp_path):
    pair = "OPAQUE int inner{0}(volatile int i) {{ return i; }}"
    pair += "API int api{0}() {{ return inner{0}(1); }}"
    sources = {"a.c": "\n".join(map(pair.format, range(200)))}
    before, _ = _dylib(tmp_path, sources)
    found = finding(find_savings([before]), "symbol-table")
    (flags,) = advised_flags(found.fix, "link")
    after, _ = _dylib(tmp_path, sources, *flags.split(",")[1:])
    assert found.bytes == pytest.approx(before.stat().st_size - after.stat().st_size, rel=0.02)
    assert not find_savings([after]).totals["file"]


def test_a_table_that_an_unsized_constant_hides_keeps_the_figure_out_of_the_total(tmp_path):
    cases = "".join(f"case {n}: return {n * n * 7919};" for n in range(100))
    source = f"""const int used[9] = {{1, 2}}; int spare[200] = {{1}};
    API int entry(int i) {{ return used[i]; }}
    int idle(int i) {{ switch (i) {{ {cases} }} return 0; }}"""
    before, _ = _dylib(tmp_path, {"a.c": source})
    after, _ = _dylib(tmp_path, {"a.c": source}, "-dead_strip")
    saved = size_of(before, DATA_SECTIONS) - size_of(after, DATA_SECTIONS)
    assert saved >= 800 + 4 * 99
    assert not Followed(DATA, saved, finding(find_savings([before]), DATA), None, None).is_missed


def test_a_dead_constant_that_hides_a_live_table_keeps_the_figure_out_of_the_total(tmp_path):
    cases = "".join(f"case {n}: return {n * n * 7919};" for n in range(100))
    source = f"""const int hiding[900] = {{1, 2}}; int spare[900] = {{1}};
    int idle(int i) {{ return hiding[i]; }}
    API int entry(int i) {{ switch (i) {{ {cases} }} return 0; }}"""
    before, _ = _dylib(tmp_path, {"a.c": source})
    after, _ = _dylib(tmp_path, {"a.c": source}, "-dead_strip")
    saved = size_of(before, DATA_SECTIONS) - size_of(after, DATA_SECTIONS)
    assert saved >= 2 * 3600
    assert "if a guess on the way is right" in binheft("why", before, "hiding").stdout
    assert not Followed(DATA, saved, finding(find_savings([before]), DATA), None, None).is_missed


def test_all_that_hangs_on_a_guess_is_in_the_margin(tmp_path):
    """GCC for AArch64 reaches `used` from the address of `idle`."""
    body = "(volatile int i) { return i * i * i + i / 7; }"
    functions = "".join(f"int f{n}{body} int spare{n}{body}" for n in range(300))
    table = ", ".join(f"f{n}" for n in range(300))
    source = f"""{functions}
    static void *used[2] = {{used}}; static void *idle[] = {{{table}}};
    void *dead(int i) {{ return idle[i]++; }}
    API void *entry(void *value, int i) {{ return used[i] = value; }}"""
    flags = ("-fno-ipa-icf",)
    before = build(tmp_path, {"a.c": source}, "gcc-arm64", flags, ["-Wl,--no-gc-sections"])
    split = (*flags, "-ffunction-sections", "-fdata-sections")
    after = build(tmp_path / "after", {"a.c": source}, "gcc-arm64", split)
    saved = size_of(before.library, r"\.(eh_frame|rela)") - size_of(
        after.library, r"\.(eh_frame|rela)"
    )
    tables = finding(find_savings([before.library]), "unreferenced-tables")
    assert tables.bytes < 0.6 * saved
    assert tables.left_out == LeftOut.UNCERTAIN
    for inputs in (before.inputs, [before.library]):
        assert "if a guess on the way is right" in binheft("why", *inputs, "idle").stdout


def test_a_constant_is_merged_with_its_equal_though_nothing_points_at_it(tmp_path):
    pool = '.section .rodata.cst16,\\"aM\\",@progbits,16; .balign 16'
    live = (
        f'__asm__("{pool}; .Lone: .octa 1; .text; .globl entry; entry: pxor .Lone(%rip), %xmm0");'
    )
    sources = {"a.c": live, "b.c": f'__asm__("{pool}; .rept 60; .octa 1; .endr; .octa 2");'}
    before = build(tmp_path, sources, "clang", (), ["-Wl,--no-gc-sections"])
    after = build(tmp_path / "after", sources, "clang", ())
    saved = size_of(before.library, r"\.rodata") - size_of(after.library, r"\.rodata")
    assert find_savings(before.inputs).bytes_of(DATA) == saved == 16


def test_gnu_ld_keeps_the_numbers_of_dead_code_with_those_in_use(tmp_path):
    dead = "".join(f"double f{n}(double x) {{ return x * {n}.1; }}" for n in range(200))
    source = f"const int idle[500] = {{1}}; {dead} API double entry(double x) {{ return x * 0.7; }}"
    before = build(tmp_path, {"a.c": source}, "gcc", (), ["-Wl,--no-gc-sections"])
    _, after = relinked(tmp_path, {"a.c": source})
    saved = size_of(before.library, DATA_SECTIONS) - size_of(after.library, DATA_SECTIONS)
    assert 2000 <= saved < 2100
    found = finding(find_savings([before.library]), DATA)
    assert not Followed(DATA, saved, found, None, None).is_missed


def test_what_mingws_runtime_keeps_under_another_name_is_not_promised(tmp_path):
    (tmp_path / "a.c").write_text(
        f"{PRELUDE} #include <stdlib.h>\n API int entry(int i) {{ return i; }}"
        "long idle(char *text) { return strtof(text, 0); }"
    )
    compiler = ("x86_64-w64-mingw32-gcc", "-O2", "-D__USE_MINGW_ANSI_STDIO=1")
    run(*compiler, "-c", "a.c", "-o", "a.o", cwd=tmp_path)
    linker = ("clang-19", "--target=x86_64-w64-mingw32", "-fuse-ld=lld", "-shared")
    runtime = Path(run(compiler[0], "-print-libgcc-file-name").strip()).parent
    run(*linker, f"-L{runtime}", "a.o", "-o", "a.dll", cwd=tmp_path)
    dead = find_savings([tmp_path / "a.dll"], top=0)
    assert "idle" in items(dead, CODE)
    assert dead.bytes_of("unreferenced-runtime") > 8000 > dead.bytes_of(CODE)


def test_the_type_that_a_microsoft_vtable_points_back_at_is_live(tmp_path):
    source = "struct Shape { virtual int area(); }; int Shape::area() { return 1; }\n"
    source += "API Shape *make() { static Shape shape; return &shape; }"
    built = build(tmp_path, {"a.cpp": source}, "msvc-style", link_flags=["/force:unresolved"])
    assert "??_R4Shape" in (tmp_path / "library.dll.map").read_text()
    assert not [
        name for name in items(find_savings([built.library], top=0), DATA) if "RTTI" in name
    ]


def test_functions_that_share_their_section_with_a_handler_count_as_collected(tmp_path):
    function = "int f{0}(int i) {{ Guard a, b; return use(i + {0}); }}"
    source = "struct Guard { ~Guard(); }; int use(int); API int entry() { return 1; }"
    source += "".join(map(function.format, range(90)))
    built = build(tmp_path, {"a.cpp": source}, "msvc-style", link_flags=["/force:unresolved"])
    assert size_of(built.library, r"\.text") < 100
    savings = find_savings(built.inputs)
    assert savings.bytes_of("collected-sections") > 5000
    assert not savings.totals["file"]


def test_mingw_objects_get_its_flags_and_no_promise_of_folding(tmp_path):
    twins = "".join(f"API int f{n}(volatile int i) {{ return i * i + i / 7; }}" for n in range(40))
    (tmp_path / "a.c").write_text(f"{PRELUDE} const int idle[9000] = {{1}}; {twins}")
    target = "--target=x86_64-w64-mingw32"
    run("clang-19", target, "-O2", "-c", "a.c", "-o", "a.o", cwd=tmp_path)
    savings = find_savings([tmp_path / "a.o"])
    assert advised_flags(finding(savings, DATA).fix, "link") == ["-Wl,--gc-sections"]
    assert (finding(savings, DATA).left_out, savings.bytes_of("identical-functions")) == (None, 0)


def test_a_vtable_is_no_anchor_for_the_next(tmp_path):
    shape = "struct S{0} {{ virtual int f(); long a[3], b; }}; int S{0}::f() {{ return {0}; }}\n"
    source = "".join(map(shape.format, range(9)))
    source += "API void *make(long *p) { p[5] = p[8] + p[11]; return new S4; }"
    after = build(tmp_path / "after", {"a.cpp": source}, "gcc-arm64")
    before = build(tmp_path, {"a.cpp": source}, "gcc-arm64", link_flags=["-Wl,--no-gc-sections"])
    assert run("nm", "-C", after.library).count("vtable for S") == 1
    dead = items(find_savings([before.library], top=0), DATA)
    assert sum(name.startswith("vtable for S") for name in dead) == 8


def test_a_saving_that_only_a_relink_can_confirm_is_still_named(tmp_path):
    (only,) = build(tmp_path, _among_aligned_tables(90)).inputs
    assert finding(find_savings([only]), DATA).left_out == LeftOut.UNCERTAIN
    assert "With a relink to confirm it: unreferenced data" in binheft("savings", only).stdout
