"""A rule passes only where what it is about would have been seen."""

import json
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.gate.driver import budget, cli, configure, library, report, unknown, with_table
from tests.packages.fatbins import PTX, ZSTD, embedded, entry, fatbin
from tests.tools import run

STATIC_FUNCTION = """
__attribute__((noinline)) static int secret(int x) { volatile int y = x; return y * y + y / 8; }
__attribute__((visibility("default"))) int api(int x) { return secret(x) + 1; }
"""
STATIC_DATA = """
static const volatile char secret[400] = {1, 2, 3};
__attribute__((visibility("default"))) int api(int x) { return secret[x]; }
"""
MACHO = "clang --target=arm64-apple-macos11 -fuse-ld=lld -nostdlib -shared"
WASM = "clang --target=wasm32 -nostdlib -Wl,--no-entry,--export=api,--allow-undefined"
ARM = "arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb -nostdlib -Wl,-e,api"
WAYS_TO_LOSE_NAMES = {
    "strip -x": "gcc -shared -fPIC a.c -o out; strip -x out",
    "ld -x": "gcc -shared -fPIC -Wl,-x a.c -o out",
    "no C runtime": "gcc -shared -fPIC -nostdlib a.c -o out; strip -x out",
    "object": "gcc -c a.c -o out; strip --strip-unneeded out",
    "one member": "gcc -c a.c b.c; strip -x a.o; ar rc out a.o b.o",
    "linked member": "gcc -c -fPIC a.c; strip -x a.o; gcc -shared a.o -o out",
    "map": "gcc -shared -fPIC -s -Wl,-Map=out.map a.c -o out",
    "PE": "x86_64-w64-mingw32-gcc -shared a.c -o a.dll; llvm-strip-19 -x a.dll -o out",
    "Mach-O": f"{MACHO} a.c -o out; llvm-strip-19 -x out",
    "wasm": f"{WASM} -Wl,--strip-all a.c -o out",
    "firmware": f"{ARM} a.c -o out; arm-none-eabi-strip -x out",
}
MERGED = "SECTIONS { . = 0x8000000; .text : { *(.text*) *(.rodata*) } }"


def build(commands, **sources):
    for name, text in sources.items():
        Path(name.replace("_", ".")).write_text(text, encoding="utf-8")
    run("sh", "-ec", commands)
    return "out"


def status(*words):
    return cli("gate", *words).status


@pytest.mark.parametrize("source", [STATIC_FUNCTION, STATIC_DATA], ids=["code", "data"])
@pytest.mark.parametrize("way", WAYS_TO_LOSE_NAMES)
def test_a_symbol_whose_name_is_lost_does_not_pass(way, source):
    build(WAYS_TO_LOSE_NAMES[way], a_c=source, b_c="static int own; int *b(void) { return &own; }")
    flags = ["--map=out.map"] * (way == "map")
    assert cli("snapshot", "out", *flags, "--output=out.binheft").status == 0
    for words in (["out", *flags], ["out.binheft"]):
        assert status(*words, "--forbid=symbol=secret") != 0
        assert status(*words, "--forbid=symbol=api") == 1
        assert status(*words, "--forbid=import=gets") == 0


@pytest.mark.parametrize(
    "commands",
    [
        "gcc -O2 -shared -fPIC a.c -o out",
        "gcc -O2 -shared -fPIC -fuse-ld=lld a.c -o out; strip -g out",
        "g++ -O2 -x c++ a.c m.c -o out",
        "gcc -O2 -static a.c m.c -o out",
        "gcc -O2 -c a.c m.c; ar rc out a.o m.o",
        "x86_64-w64-mingw32-gcc -O2 -shared a.c -o a.dll; mv a.dll out",
        f"{MACHO} -O2 a.c -o out",
        f"{WASM} a.c -o out",
        f"{ARM} -Os a.c -o out",
    ],
)
def test_with_every_name_an_absent_symbol_passes(commands):
    build(commands, a_c=STATIC_FUNCTION, m_c='int main(int n, char **v) { return "abc"[n] * 1.5; }')
    assert status("out", "--forbid=symbol=secret") == 1
    assert cli("gate", "out", "--forbid=symbol=absent")[::2] == (0, "")


TABLE = "static const char secret[48] = {1, 0, 200};\nint api(int x) { return secret[x]; }"
WITH_A_STATIC = "static const char mine[9] = {1, 0, 7};\nint b(int x) { return mine[x]; }"
SWITCH = "".join(f"case {case}: return {case**3 % 1013};" for case in range(30))


@pytest.mark.parametrize(
    ("compiler", "strip", "linker"),
    [
        ("gcc", "strip -x", ""),
        ("gcc -g", "strip --strip-unneeded", ""),
        ("clang-19", "llvm-strip-19 -x", "-fuse-ld=lld"),
        ("x86_64-w64-mingw32-gcc -g", "x86_64-w64-mingw32-strip -x", ""),
        # As Apple's strip leaves a name that a relocation needs.
        (
            "clang-19 -g --target=arm64-apple-macos11",
            "$CC -g0 -O2 -c a.c; llvm-objcopy-19 --redefine-sym _secret=l001",
            "-fuse-ld=lld -nostdlib",
        ),
    ],
)
def test_a_constant_that_was_stripped_before_the_link_does_not_pass(compiler, strip, linker):
    link = f"{compiler} {linker} -shared b.o a.o -o out.dll"
    build(f"{compiler} -O2 -fPIC -c a.c b.c; {link}", a_c=TABLE, b_c=WITH_A_STATIC)
    assert [status("out.dll", f"--forbid=symbol={own}") for own in ("secret", "absent")] == [1, 0]
    build(f"CC='{compiler}'; {strip} a.o; {link}")
    cli("snapshot", "out.dll", "--output=out.binheft")
    for file in ("out.dll", "out.binheft"):
        assert "without a name, used by api" in unknown(file, "--forbid=symbol=secret")


@pytest.mark.parametrize(("flags", "default"), [("-g", "0"), ("", "own++")])
def test_a_table_that_the_compiler_left_nameless_passes_if_its_object_kept_names(flags, default):
    source = f"static int own; int api(int x) {{ switch (x) {{ {SWITCH} }} return {default}; }}"
    build(f"clang-19 -O2 {flags} -shared -fPIC a.c b.c -o out", a_c=source, b_c="void b(void) {}")
    assert "switch.table" in run("clang-19", "-O2", "-S", "a.c", "-o", "-")
    assert status("out", "--forbid=symbol=secret") == 0


def test_the_runtime_of_mingw_is_not_taken_for_stripped_code():
    source = '#include <stdio.h>\nint api(char *p, double *x) { return sscanf(p, "%lg", x); }'
    build("x86_64-w64-mingw32-gcc -O2 -D_POSIX_SOURCE -shared a.c -o a.dll", a_c=source)
    assert status("a.dll", "--forbid=symbol=absent") == 0


def test_a_namespace_is_unknown_where_its_local_part_has_no_name():
    source = f"namespace lib {{ {STATIC_FUNCTION} }}"
    build("g++ -shared -fPIC a.cpp -o out; strip -x out", a_cpp=source)
    assert "strip -x" in unknown("out", "--max=namespace:lib=1M")


@pytest.mark.parametrize(
    "commands",
    [
        f"{ARM} -T m.ld a.c -o out",
        f"{ARM} -s -T m.ld a.c -o out",
        "gcc -static -nostdlib -Wl,-e,api -T m.ld a.c -o out",
        "clang --target=riscv32 -nostdlib -fuse-ld=lld -s -Wl,-e,api -T m.ld a.c -o out",
        "gcc -shared -fPIC -Wl,-z,noseparate-code a.c -o out; llvm-objcopy-19 --strip-sections out",
        "clang --target=x86_64-pc-windows-msvc -c a.c -o a.obj; "
        "lld-link /dll /noentry /export:api /merge:.rdata=.text a.obj /out:out",
        f"{WASM} a.c -o out",
    ],
)
def test_a_string_is_found_wherever_the_linker_put_it(commands):
    source = 'const char *api(int x) { return x ? "INTERNAL build" : "größer als"; }'
    build(commands, a_c=source, m_ld=MERGED)
    cli("snapshot", "out", "--output=out.binheft")
    for file in ("out", "out.binheft"):
        for text, expected in {"INTERNAL": 1, "größer": 1, "EXTERNAL": 0}.items():
            assert status(file, f"--forbid=string={text}") == expected, (file, text)


@pytest.mark.parametrize(
    "compiler",
    [
        "gcc -shared -fPIC -s",
        "gcc -mavx2 -c",
        "gcc -m32 -c",
        "x86_64-w64-mingw32-gcc -c",
        *(f"clang-19 --target={target} -c" for target in ("arm64-apple-macos11", "thumbv7em")),
        *(f"clang-19 --target={target} -c" for target in ("armv7a-none-eabi", "riscv32", "wasm32")),
    ],
)
def test_a_string_that_instructions_build_is_found(compiler):
    texts = ("Kq7z", "Hj5tyu", "INTERNAL", "größer als", "Qa2wsx/edc/rfv", "Yt6rewqasdfghjklzxc")
    source = "void use(char *);" + "".join(
        f'void copy{n}(void) {{ char text[] = "A{text}"; use(text); }}'
        f'int is{n}(char *p) {{ return !__builtin_memcmp(p, "{text}B", sizeof "{text}"); }}'
        for n, text in enumerate(texts)
    )
    build(f"{compiler} -O2 a.c -o out", a_c=source)
    held = [*(f"A{text}" for text in texts), *(f"{text}B" for text in texts), "Qa2w*/rfv"]
    assert any(text.encode() not in Path("out").read_bytes() for text in held[:-1])
    absent = [f"A{text}B" for text in texts]
    cli("snapshot", "out", "--output=out.binheft")
    for file in ("out", "out.binheft"):
        checks = report("gate", file, *(f"--forbid=string={own}" for own in (*held, *absent)))
        found = [own["status"] for own in checks["forbidden"]]
        assert found == ["fail"] * len(held) + ["pass"] * len(absent)


def test_a_string_is_found_in_a_windows_resource():
    build(
        "x86_64-w64-mingw32-windres a.rc r.o; x86_64-w64-mingw32-gcc -shared r.o -o a.dll",
        a_rc='STRINGTABLE { 1, "INTERNAL build" }',
    )
    assert status("a.dll", "--forbid=string=INTERNAL") == 1


def test_a_string_in_gpu_code_is_found_or_unknown():
    source = b"// INTERNAL build\n" * 99
    embedded("plain.so", fatbin(entry(PTX, 90, source)))
    embedded("small.so", fatbin(entry(PTX, 90, source, ZSTD)))
    assert status("plain.so", "--forbid=string=INTERNAL") == 1
    assert status("plain.so", "--forbid=string=EXTERNAL") == 0
    assert "compressed GPU code" in unknown("small.so", "--forbid=string=EXTERNAL")


@pytest.mark.parametrize("flags", ["-flto", "-flto -g"])
def test_a_library_that_link_time_optimisation_dissolved_is_unknown(flags):
    link = "gcc $F -fPIC -c z.c; gcc-ar rc z.a z.o; gcc $F -shared -fPIC a.c z.a -Wl,-Map=m -o out"
    table = "const char big[50000] = {1}; int z(int i) { return big[i]; }"
    build(link, z_c=table, a_c="int z(int); int api(int i) { return z(i); }")
    cli("snapshot", "out", "--map=m", "--output=old.binheft")
    build(f"F='{flags}'; {link}")
    assert "link time" in unknown("out", "--map=m", "--baseline=old.binheft", "--max=library:z.a=9")


def test_constants_in_a_code_section_are_counted_or_unknown():
    source = "const char table[4000] = {1}; int api(int x) { return table[x]; }"
    build(f"{ARM} -T m.ld a.c -o out; {ARM} -s -T m.ld a.c -o bare", a_c=source, m_ld=MERGED)
    build(f"{WASM} -Wl,--strip-all a.c -o bare.wasm; gcc -shared -fPIC a.c -o a.so")
    run("llvm-objcopy-19", "--strip-sections", "a.so")
    assert status("out", "--max=rodata=1k") == 1
    for file in ("bare", "bare.wasm", "a.so"):
        assert status(file, "--max=rodata=1k") != 0, file


def test_data_that_a_program_copies_from_a_library_is_imported():
    build("gcc a.c -o out", a_c='#include <stdio.h>\nint main(void) { fputs("ab", stderr); }')
    assert "COPY" in run("readelf", "-rW", "out")
    assert status("out", "--forbid=import=stderr") == 1


def test_an_import_is_found_under_the_name_that_a_header_gave_it():
    source = """#include <stdio.h>
    int crc64(void);
    void api(char *p, int n) { printf("%d", sscanf(p, "%d", &n) + !fopen(p, p) + crc64()); }"""
    flags = "-O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64"
    build(f"gcc {flags} -shared -fPIC a.c -o out", a_c=source)
    assert not {"printf", "sscanf", "fopen"} & set(
        run("nm", "-Dj", "out").replace("@", " ").split()
    )
    for name, expected in {
        "printf": 1,
        "sscanf": 1,
        "fopen": 1,
        "__printf_chk": 1,
        "crc": 0,
    }.items():
        assert status("out", f"--forbid=import={name}") == expected, name


def test_a_name_of_mach_o_is_found_as_nm_shows_it():
    source = "void exit(int); int fetch(void); void api(void) { exit(fetch()); }"
    build(f"{MACHO} -undefined dynamic_lookup a.c -o out", a_c=source)
    for rule, expected in {"import=_fetch": 1, "export=_api": 1, "import=_exit": 0}.items():
        assert status("out", f"--forbid={rule}") == expected, rule


@pytest.mark.parametrize("compiler", ["gcc -shared -fPIC", MACHO])
def test_a_run_path_is_a_string_and_the_name_of_a_symbol_is_not(compiler):
    build(f"{compiler} -Wl,-rpath,/home/me/lib a.c -o out", a_c="int homely(void) { return 1; }")
    assert [status("out", f"--forbid=string={own}") for own in ("/home/*", "homely")] == [1, 0]


@pytest.mark.parametrize("rule", ["--forbid=export=api", "--forbid=string=INTERNAL"])
def test_a_debug_file_does_not_pass_for_its_binary(rule):
    source = 'int puts(const char *); void api(void) { puts("INTERNAL"); }'
    build("gcc -g -shared -fPIC a.c -o a.so; objcopy --only-keep-debug a.so out", a_c=source)
    assert "is a debug file" in unknown("out", rule)


def test_a_name_that_is_imported_or_exported_by_ordinal_is_unknown():
    build(
        "llvm-dlltool-19 -m i386:x86-64 -d b.def -l b.lib; "
        "clang --target=x86_64-pc-windows-msvc -c a.c -o a.obj; "
        "lld-link /dll /noentry /export:api,@3,NONAME a.obj b.lib /out:out",
        b_def="LIBRARY b.dll\nEXPORTS\nhidden @7 NONAME\n",
        a_c="int hidden(void); int api(void) { return hidden(); }",
    )
    assert "imports by ordinal" in unknown("out", "--forbid=import=hidden")
    assert "exports by ordinal" in unknown("out", "--forbid=export=api")


def test_the_imports_and_exports_of_webassembly():
    source = "int fetch(int); int table[4]; int api(int x) { return fetch(table[x]); }"
    build(f"{WASM} -Wl,--export=table,--strip-all a.c -o out", a_c=source)
    for rule in ("import=fetch", "export=api", "export=table"):
        assert status("out", f"--forbid={rule}") == 1, rule


def test_a_symbol_that_owns_no_bytes_is_found():
    source = 'void api(void) { asm("inner: nop"); } asm(".globl fixed\\n.set fixed, 5");'
    cli("snapshot", build("gcc -shared -fPIC a.c -o out", a_c=source), "--output=out.binheft")
    for file in ("out", "out.binheft"):
        assert [status(file, f"--forbid=symbol={own}") for own in ("inner", "fixed")] == [1, 1]


def test_a_template_is_found_whatever_it_returns():
    source = """#include <vector>
    namespace debug { template <class T> std::vector<T> dump(T x) { return {x}; } }
    auto api() { return debug::dump(1); }"""
    build("g++ -c a.cpp -o out", a_cpp=source)
    for name in ("debug::dump", "debug::dump<int>", "debug::dump<int>(int)"):
        assert status("out", f"--forbid=symbol={name}") == 1, name


@pytest.mark.parametrize("rule", ["--max=code=1M", "--forbid=import=gets", "--forbid=string=abcd"])
def test_an_archive_with_members_that_are_not_read_is_unknown(rule):
    build("gcc -c a.c; clang -flto -c a.c -o b.o; ar rc ir.a a.o b.o", a_c=STATIC_FUNCTION)
    build("ar rc inner.a a.o; ar rc nested.a a.o inner.a")
    for archive in ("ir.a", "nested.a"):
        assert "measure the linked file" in unknown(archive, rule)
    assert status("ir.a", "--forbid=symbol=secret") == 1


@pytest.mark.parametrize("content", ["", "version https://git-lfs.github.com/spec/v1\nsize 9\n"])
def test_a_library_of_a_package_that_cannot_be_read_is_named(content):
    with_table("dist/liba.so", 1000)
    shutil.copytree("dist", "old")
    Path("dist/libb.so").write_text(content)
    shutil.make_archive("dist", "zip", "dist")
    cli("snapshot", "dist", "--output=dist.binheft")
    for package in ("dist", "dist.zip", "dist.binheft"):
        for rule in ("--max=rodata=1M", "--max=file=1M", "--forbid=import=gets"):
            assert "libb.so" in unknown(package, rule)
    assert "in the baseline" in unknown("old", "--baseline=dist", "--max-growth=rodata=0")
    assert report("gate", "dist.zip", "--max=download=1M")["verdict"] == "pass"
    configure(budget("*.so", "rodata", max="1M", total=True))
    assert "libb.so" in unknown("dist.zip")


def test_a_compressed_library_of_a_package_is_named():
    with_table("dist/liba.so", 1000)
    run("gzip", with_table("dist/libb.so", 90000))
    assert "libb.so.gz" in unknown("dist", "--max=rodata=9k")


def test_a_package_without_a_binary_has_only_a_download():
    with zipfile.ZipFile("data.whl", "w") as wheel:
        wheel.writestr("weights.bin", "x" * 100)
    assert "download" in unknown("data.whl", "--max=download=1M", "--max=stripped=1M")


def test_each_folder_that_a_pattern_matches_is_checked():
    with_table("build/a/liba.so", 1000)
    with_table("build/b/libb.so", 9000)
    configure(budget("build/*/**", "rodata", max=2000))
    assert [own["status"] for own in report("gate")["budgets"]] == ["pass", "fail"]


def test_every_report_is_written_and_the_other_rules_are_judged(monkeypatch):
    library("libfoo.so", "-s", table_c="const char table[9000] = {1};")
    Path("cut.so").write_bytes(Path("libfoo.so").read_bytes()[:999])
    configure(
        budget("libfoo.so", "rodata", max=1000)
        + budget("cut.so", "file", max="1M")
        + budget("gone.so", "file", max="1M")
        + budget("libfoo.so", "code", max_growth=0)
        + '[[forbid]]\nsymbol = "secret"\npath = "libfoo.so"'
    )
    formats = ("json", "junit", "markdown", "html", "csv", "gitlab")
    outcome = cli("gate", "--github", *(f"--also={own}=size.{own}" for own in formats))
    assert outcome.status == 2 and outcome.err.count("::error") == 5
    assert outcome.out.startswith("UNKNOWN: ") and "1 more check fails" in outcome.out
    result = json.loads(Path("size.json").read_text())
    assert [own["status"] for own in result["budgets"]] == ["fail", *["unknown"] * 3]
    suite = ElementTree.parse("size.junit")
    assert (len(suite.findall(".//error")), len(suite.findall(".//failure"))) == (4, 1)
    for format in ("markdown", "html", "csv"):
        assert "before stripping" in Path(f"size.{format}").read_text()


def test_a_fault_of_ours_is_not_a_verdict(pair, monkeypatch):
    monkeypatch.setattr("binheft.gate.check.judged", lambda *_: 1 / 0)
    assert status("build/libfoo.so", "--max=file=1") == 2
