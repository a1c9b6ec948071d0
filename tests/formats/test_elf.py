import re
from pathlib import Path

import pytest

from benchmarks.corpus import fetch
from binheft.formats.binary import open_binary
from tests.formats.oracle import edges, holder, image_of, nm
from tests.planted import PROGRAM, compiled, data_sizes, parts_of, rows_of
from tests.tools import binheft_json, refusal, run

PLANTED = {"d": 3000, "written": 700, "zeroed": 5000}
TARGETS = [
    "mips-linux-gnu",
    "mips64el-linux-gnuabi64",
    "powerpc64-linux-gnu",
    "i386-linux-gnu",
    "thumbv7m-none-eabi",
    "aarch64-linux-gnu",
    "riscv64-linux-gnu",
    "s390x-linux-gnu",
]
POINTERS = """
static const char one[111] = {1}, two[222] = {2};
const char *const table[] = {one, two, one + 5, two + 7};
"""


def readelf_sections(path: Path) -> dict[str, tuple[int, int]]:
    pattern = r"\] (\S+) +(\S+) +[0-9a-f]{8,16} [0-9a-f]+ ([0-9a-f]+) [0-9a-f]+ +([A-Za-z]*) "
    return {
        name: (int(size, 16) * (kind != "NOBITS"), int(size, 16) * ("A" in flags))
        for name, kind, size, flags in re.findall(pattern, run("readelf", "-SW", path))
        if int(size, 16)
    }


def assert_sections_match_readelf(path: Path) -> None:
    rows = rows_of(path, "section")
    named = {name: (row["file"], row["vm"]) for name, row in rows.items() if name[0] != "["}
    assert named == readelf_sections(path)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_each_linker(tmp_path: Path, linker: str) -> None:
    source = PROGRAM + '__thread int own[25]; const char *say(void) { return "%s"; }' % ("x" * 999)
    path = compiled(tmp_path, "a.out", f"gcc -O1 -g -fuse-ld={linker}", source)
    assert_sections_match_readelf(path)
    assert data_sizes(path).items() >= (PLANTED | {"own": 100}).items()
    totals, sections = binheft_json("size", path)["totals"], readelf_sections(path)
    read_only = (".rodata", ".data.rel.ro")
    assert totals["rodata"] == sum(vm for n, (_, vm) in sections.items() if n.startswith(read_only))
    assert totals["rodata"] >= 4000
    assert totals["tls"] == 100
    assert totals["global_data"] == sum(totals[name] for name in ("rodata", "data", "bss", "tls"))


def test_segments_match_readelf(tmp_path: Path) -> None:
    path = compiled(tmp_path, "a.out", "gcc")
    loads = [line.split() for line in run("readelf", "-lW", path).splitlines() if "LOAD" in line]
    rows = sorted((n, r["file"], r["vm"]) for n, r in rows_of(path, "segment").items() if r["vm"])
    assert [row[1:] for row in rows] == [(int(f[4], 16), int(f[5], 16)) for f in loads]


@pytest.mark.parametrize("target", TARGETS)
def test_any_width_byte_order_and_architecture(tmp_path: Path, target: str) -> None:
    path = compiled(tmp_path, "a.o", f"clang-19 --target={target} -g -c")
    assert_sections_match_readelf(path)
    assert data_sizes(path).items() >= PLANTED.items()
    code = rows_of(path, "symbol", "--only", "code")
    for line in run("llvm-nm", "-S", "--defined-only", path).splitlines():
        _, size, kind, name = line.split()
        if kind == "T":
            assert code[name]["vm"] == int(size, 16)


def test_firmware_symbols_are_not_shifted_by_thumb_marks(tmp_path: Path) -> None:
    script = (
        "SECTIONS { .text 0x8000000 : { *(.text*) *(.rodata*) } .data 0x20000000 : { *(.data) } }"
    )
    (tmp_path / "flash.ld").write_text(script)
    command = "clang --target=thumbv7m-none-eabi -O1 -nostdlib -fuse-ld=lld -T flash.ld -Wl,-emain"
    path = compiled(tmp_path, "firmware.elf", command)
    rows = rows_of(path, "symbol", "--only", "code,rodata")
    listed = [line.split() for line in run("llvm-nm", "-S", path).splitlines()]
    assert {name: rows[name]["vm"] for _, _, kind, name in listed if kind == "T"} == {
        name: int(size, 16) for _, size, kind, name in listed if kind == "T"
    }
    assert rows["d"]["vm"] == 3000
    assert not [name for name in rows if name.startswith(("$", "[unnamed"))]


@pytest.mark.parametrize("form", ["object", "library", "program", "debug file"])
def test_powerpc_functions_are_found_through_their_descriptors(tmp_path: Path, form: str) -> None:
    source = """
    volatile int n;
    static int inner(int x) { return x * x + n; }
    int outer(int x) { return inner(x) * 77 + x; }
    __attribute__((constructor)) static void begin(void) { n = 1; }
    int (*const hooks[])(int) = {inner, outer};
    """
    path = compiled(tmp_path, "a.o", "clang-19 --target=powerpc64-linux-gnu -fPIC -c", source)
    expected = {name: size for name, _, _, size in nm(path) if name in ("inner", "outer", "begin")}
    assert len(expected) == 3 and min(expected.values()) > 24
    if form != "object":
        flags = ("-static", "-e", "outer") if form == "program" else ("-shared",)
        run("mold", "-m", "elf64ppc", "--build-id", *flags, path, "-o", path := tmp_path / "a.bin")
        image = image_of(path)
        assert [holder(image, at) for at in image.initializers] == ["begin"]
    if form == "program":
        assert {holder(image, at) for at in image.entry_points} == {"outer", "begin"}
    elif form == "debug file":
        run("llvm-objcopy-19", "--only-keep-debug", path, f"{path}.debug")
        run("llvm-strip-19", path)
    else:
        image = image_of(path)
        found = edges(image, image.pointers if image.linked else image.references)
        assert {target for user, target in found if user == "hooks"} == {"inner+0", "outer+0"}
    code = rows_of(path, "symbol", "--only", "code")
    assert {name: code[name]["vm"] for name in expected} == expected
    assert rows_of(path, "symbol", "--only", "linking")["inner"]["vm"] >= 24


def test_a_plt_of_addresses_is_not_global_data(tmp_path: Path) -> None:
    command = "clang-19 --target=powerpc64le-linux-gnu -fPIC -shared -nostdlib -fuse-ld=lld"
    path = compiled(tmp_path, "a.so", command, "int f(void); int g(void) { return f() + 1; }")
    assert readelf_sections(path)[".plt"] == (0, 24)
    assert binheft_json("size", path)["totals"]["global_data"] == 0


def test_a_variable_whose_name_starts_with_ro_is_still_writable(tmp_path: Path) -> None:
    source = "extern int x; int *routes[9] = {&x}; int *const fixed[5] = {&x};"
    path = compiled(tmp_path, "a.o", "gcc -c -fPIC -fdata-sections", source)
    assert ".data.rel.routes" in readelf_sections(path)
    totals = binheft_json("size", path)["totals"]
    assert (totals["data"], totals["rodata"]) == (72, 40)


def test_a_label_that_starts_like_a_section_edge_owns_its_bytes(tmp_path: Path) -> None:
    source = ".section .rodata\n_endian_table: .fill 500, 1, 0x81\n.data\n.quad _end\n"
    sizes = data_sizes(compiled(tmp_path, "a.so", "gcc -shared -nostdlib", source, ".s"))
    assert sizes["_endian_table"] == 500 and "_end" not in sizes


def test_large_common_symbols_count(tmp_path: Path) -> None:
    path = compiled(tmp_path, "a.o", "gcc -c -fcommon -mcmodel=medium", "char huge[900000];")
    assert "LARGE_COM" in run("readelf", "-s", path)
    assert data_sizes(path) == {"huge": 900_000}


@pytest.mark.parametrize("target", ["x86_64", "i386", "aarch64", "armv7", "riscv64", "powerpc64le"])
def test_a_thread_local_offset_is_not_an_address(tmp_path: Path, target: str) -> None:
    source = """
    const char table[200000] = {1};
    __thread char before[100000] = {1}; static __thread int own;
    int *get(void) { return &own; }
    """
    flags = "-fPIC -shared -nostdlib -fuse-ld=lld -ftls-model=initial-exec"
    path = compiled(tmp_path, "a.so", f"clang-19 --target={target}-linux-gnu {flags}", source)
    assert set(image_of(path).pointers.target.tolist()) == {-1}


def test_android_relocations_without_section_headers(tmp_path: Path) -> None:
    command = "clang -shared -fPIC -fuse-ld=lld -Wl,--pack-dyn-relocs=android"
    path = compiled(tmp_path, "a.so", command, POINTERS + "const void *self = table;")
    sections = readelf_sections(path)
    run("llvm-objcopy", "--strip-sections", path)
    assert rows_of(path, "section")[".rela.dyn"]["file"] == sections[".rela.dyn"][0]
    image = image_of(path)
    assert ("self", "table+0") in edges(image, image.pointers)


def test_no_section_headers(tmp_path: Path) -> None:
    whole = compiled(tmp_path, "a.so", "gcc -shared -fPIC")
    path = tmp_path / "bare.so"
    run("llvm-objcopy", "--strip-sections", whole, path)
    assert data_sizes(path).items() >= PLANTED.items()
    rows, sections = rows_of(path, "section"), readelf_sections(whole)
    for name in (".dynsym", ".dynstr", ".rela.dyn", ".dynamic", ".eh_frame"):
        assert rows[name]["file"] == sections[name][0]
    assert "no section headers" in " ".join(binheft_json("size", path)["notes"])


def test_per_symbol_sections_fold_and_common_symbols_count(tmp_path: Path) -> None:
    command = "gcc -c -fcommon -fdata-sections -ffunction-sections"
    path = compiled(tmp_path, "a.o", command, PROGRAM + "int shared[30];")
    rows = rows_of(path, "section")
    assert (rows[".rodata"]["vm"], rows["[common]"]["vm"]) == (3000, 120)
    assert not [name for name in rows if name.endswith((".d", ".main"))]
    assert data_sizes(path)["shared"] == 120


@pytest.mark.parametrize(
    "command",
    [
        "gcc -shared",
        "gcc -shared -Wl,-z,pack-relative-relocs",
        "clang -shared -fuse-ld=lld -Wl,--pack-dyn-relocs=android",
        "clang --target=i386-linux-gnu -shared -nostdlib -fuse-ld=lld",
        "clang --target=armv7-linux-gnu -shared -nostdlib -fuse-ld=lld -Wl,--pack-dyn-relocs=relr",
        "gcc -c",
        "clang --target=i386-linux-gnu -c",
        "clang-19 -c -Wa,--crel,--allow-experimental-crel",
    ],
)
def test_references_are_seen_in_every_form_of_relocation(tmp_path: Path, command: str) -> None:
    (image,) = open_binary(compiled(tmp_path, "a.bin", f"{command} -fPIC", POINTERS)).images
    at = dict(zip(image.symbols.name.texts(), image.symbols.position.tolist(), strict=True))
    found = image.pointers if image.linked else image.references
    targets = dict(zip(found.source.tolist(), found.target.tolist(), strict=True))
    slots = [targets[at["table"] + index * image.pointer_size] for index in range(4)]
    assert slots == [at["one"], at["two"], at["one"] + 5, at["two"] + 7]


def test_folded_functions_count_once_and_keep_both_names(tmp_path: Path) -> None:
    path = compiled(tmp_path, "a.out", "clang -O1 -ffunction-sections -fuse-ld=lld -Wl,--icf=all")
    size = int(re.search(r"(\w+) T second", run("llvm-nm", "-S", path))[1], 16)
    for name in ("first", "second"):
        (row,) = rows_of(path, "symbol", "--only", "code", "--match", f"^{name}$").values()
        assert (row["vm"], {row["name"], *row["aliases"]}) == (size, {"first", "second"})


def test_a_symbol_pays_for_its_entry_relocations_and_unwind_record(tmp_path: Path) -> None:
    path = compiled(tmp_path, "a.so", "gcc -shared -fPIC -fvisibility=hidden", POINTERS + PROGRAM)
    entry = 24 + len(b"table\0")
    assert parts_of(path, "table") == {"symbol": 32, "relocation": 4 * 24, "symbol entry": entry}
    address = re.search(r"(\w+) t first", run("nm", path))[1]
    length = re.search(rf"(\w+) \w+ FDE cie=\w+ pc={address}", run("readelf", "-wf", path))[1]
    assert parts_of(path, "first")["unwind record"] == 4 + int(length, 16) + 8


def test_a_million_symbols(tmp_path: Path) -> None:
    source = "".join(f"s{number}: .byte 0\n" for number in range(1_100_000))
    path = compiled(tmp_path, "a.o", "as", source, ".s")
    rows = binheft_json("size", path, "--by", "symbol", "--only", "code", "--top", "1")["rows"]
    assert [(row["vm"], row.get("folded")) for row in rows] == [(1, None), (1_099_999, 1_099_999)]


def test_more_sections_than_the_header_can_count(tmp_path: Path) -> None:
    source = "".join(
        f'.section .rodata.s{n},"a"\ns{n}: .fill {1 + 98 * (n == 69_999)}\n' for n in range(70_000)
    )
    path = compiled(tmp_path, "a.o", "as", source, ".s")
    document = binheft_json("size", path, "--by", "symbol", "--only", "rodata", "--top", "1")
    assert document["totals"]["rodata"] == 70_098
    assert (document["rows"][0]["name"], document["rows"][0]["vm"]) == ("s69999", 99)


def test_names_that_are_not_utf8_stay_distinct(tmp_path: Path) -> None:
    source = 'const char a[10] asm("n\\xfe") = {1}, b[20] asm("n\\xff") = {1}, größe[30] = {1};'
    sizes = data_sizes(compiled(tmp_path, "a.o", "gcc -c", source))
    assert sizes.items() >= {"n\\xfe": 10, "n\\xff": 20, "größe": 30}.items()


def test_appended_data_is_an_overlay(tmp_path: Path) -> None:
    path = compiled(tmp_path, "a.out", "gcc")
    path.write_bytes(path.read_bytes() + b"payload!" * 100)
    assert rows_of(path, "section")["[overlay]"] == {"name": "[overlay]", "file": 800, "vm": 0}


@pytest.mark.parametrize("command", ["gcc", "gcc -c"])
@pytest.mark.parametrize("share", [0.0005, 0.004, 0.3, 0.999])
def test_cut_short(tmp_path: Path, command: str, share: float) -> None:
    path = compiled(tmp_path, "cut", command)
    content = path.read_bytes()
    path.write_bytes(content[: max(4, int(len(content) * share))])
    assert re.match(rf"binheft: {path}: truncated: .* runs past the end", refusal("size", path))


def test_real_onnxruntime() -> None:
    before, after = fetch("ort22.so"), fetch("ort23.so")
    assert_sections_match_readelf(after)
    rows = {
        row["name"]: row for row in binheft_json("compare", before, after, "--top", "0")["rows"]
    }
    old, new = readelf_sections(before), readelf_sections(after)
    assert rows[".rodata"]["delta"]["file"] == new[".rodata"][0] - old[".rodata"][0] == 106_617
