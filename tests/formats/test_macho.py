import re
import struct
from collections import Counter

import pytest

from binheft.formats.binary import open_binary
from binheft.model.symbols import SymbolFlag
from tests.formats.oracle import charges, edges, holder, image_of, names_with, nm, readobj, rows_of
from tests.planted import compiled
from tests.tools import binheft_json, by_name, refusal, run

DYLIBS = ["arm64.dylib", "x86_64.dylib", "arm64-opcodes.dylib", "x86_64-opcodes.dylib"]
OBJECTS = ["a-arm64.o", "a-x86_64.o", "a-i386.o"]


def objdump(path, *flags):
    return run("llvm-objdump-19", "--macho", *flags, path)


@pytest.mark.parametrize("name", [*DYLIBS[:2], *OBJECTS, "arm64.a", "ort23.dylib"])
def test_sections_are_those_of_llvm_readobj(sample, name):
    file, vm = Counter(), Counter()
    for section in readobj(sample(name), "--sections", "Section"):
        label = f"{section['Segment']},{section['Name']}"
        file[label] += section["Size"] if section["Offset"] else 0
        vm[label] += section["Size"] if section["Segment"] != "__DWARF" else 0
    rows = {k: row for k, row in rows_of(sample(name)).items() if k[0] != "["}
    assert Counter({k: row["file"] for k, row in rows.items()}) == file
    assert Counter({k: row["vm"] for k, row in rows.items()}) == vm


@pytest.mark.parametrize("name", ["arm64-opcodes.dylib", "ort23.dylib"])
def test_segments_are_those_of_llvm_readobj_and_linkedit_is_explained(sample, name):
    rows = rows_of(sample(name), "--by", "segment,section")
    assert {k: (row["file"], row["vm"]) for k, row in rows.items()} == {
        segment["Name"]: (segment["filesize"], segment["vmsize"])
        for segment in readobj(sample(name), "--macho-segment", "Segment")
    }
    parts = by_name(rows["__LINKEDIT"]["children"])
    (table,) = readobj(sample(name), "--macho-dysymtab", "Dysymtab")
    assert parts["[symbol table]"]["file"] == 16 * table["nlocalsym"]
    assert parts["[dynamic symbols]"]["file"] == 16 * (table["nextdefsym"] + table["nundefsym"])
    assert parts.get("[padding]", {"file": 0})["file"] < 64
    assert not {"[overlay]", "[outside any section]"} & parts.keys()


def test_an_executable_does_not_count_its_zero_page(tmp_path):
    source = "_Thread_local int t[25] = {1}; int main(void) { return t[1]; }"
    run(
        "clang-19",
        "--target=arm64-apple-macos13",
        "-c",
        "-xc",
        "-",
        "-om.o",
        cwd=tmp_path,
        stdin=source,
    )
    flags = "-arch arm64 -platform_version macos 13 13 -undefined dynamic_lookup m.o -o m"
    run("ld64.lld-19", *flags.split(), cwd=tmp_path)
    totals = binheft_json("size", tmp_path / "m")["totals"]
    assert totals["vm"] < 1 << 20
    assert totals["tls"] == 100 + 24
    image = image_of(tmp_path / "m")
    assert [holder(image, at) for at in image.entry_points] == ["main"]


@pytest.mark.parametrize("name", ["arm64.dylib", "ort23.dylib"])
def test_symbols_and_functions_are_those_of_llvm(sample, name):
    image = image_of(sample(name))
    symbols, address = image.symbols.take(image.symbols.position >= 0), image.sections.address_of
    ours = zip(symbols.name.texts(), address(symbols.position).tolist(), strict=True)
    listed = [(n.removeprefix("_"), value) for n, kind, value, _ in nm(sample(name)) if kind != "a"]
    assert sorted(ours) == sorted(listed)
    starts = objdump(sample(name), "--function-starts").split()[1:]
    assert address(image.functions.position).tolist() == [int(start, 16) for start in starts]
    exports = re.findall(r"(?m)^0x\w+ +_(\S+)", objdump(sample(name), "--exports-trie"))
    assert names_with(image, SymbolFlag.EXPORTED) == set(exports)


@pytest.mark.parametrize("name", ["arm64.dylib", "x86_64.a", *OBJECTS])
def test_planted_sizes(sample, name):
    rows = rows_of(sample(name), "--by", "class,symbol")
    rodata, bss = (by_name(rows[kind]["children"]) for kind in ("rodata", "bss"))
    assert [rodata[n]["vm"] for n in ("d", "unused", "published")] == [4000, 704, 208]
    assert [bss[n]["vm"] for n in ("zeroed", "tentative")] == [5008, 112]


@pytest.mark.parametrize("name", OBJECTS[:2])
def test_references_are_those_of_the_source(sample, name):
    image = image_of(sample(name))
    found = {edge for edge in edges(image, image.references) if edge[0] != "__compact_unwind"}
    assert found == {
        *(("reads_d", f"{target}+0") for target in ("d", "zeroed", "tentative", "local")),
        *(("local", target) for target in ("steps+0", "first+0", "outside")),
        *(("greets", target) for target in ("outside", "pointers+0")),
        ("greets", "l_.str+0" if "arm64" in name else "__cstring+0"),
        ("sets_second", "second+0"),
        ("pointers", "d+16"),
        ("pointers", "written+0"),
    }


def test_scattered_relocations(sample):
    image = image_of(sample("a-i386.o"))
    assert {("local", "steps+0"), ("sets_second", "second+0")} <= edges(image, image.references)


@pytest.mark.parametrize("name", DYLIBS)
def test_pointers_and_initializers(sample, name):
    image = image_of(sample(name))
    found = edges(image, image.pointers)
    assert {("pointers", "d+16"), ("pointers", "written+0"), ("shape", "_ZTV5Shape+16")} <= found
    assert "outside" in {target for _, target in found}
    assert [holder(image, at) for at in image.initializers] == ["_GLOBAL__sub_I_b.cpp"]


def test_chained_fixups_are_those_of_llvm_objdump(sample):
    image = image_of(sample("ort23.dylib"))
    listing = objdump(sample("ort23.dylib"), "--dyld-info")
    rebases = re.findall(r"(0x\w+) +0x\w+ +rebase +(0x\w+)", listing)
    binds = re.findall(r"(0x\w+) +0x\w+ +bind +\S+ +\S+ +_(\S+)", listing)
    pointers, address = image.pointers, image.sections.address_of
    bound = pointers.symbol >= 0
    source, target = address(pointers.source), address(pointers.target)
    # A type_info's name pointer has a flag in its top byte.
    expected = [(int(at, 0), int(to, 0) % 2**56) for at, to in rebases]
    assert list(zip(source[~bound], target[~bound], strict=True)) == expected
    names = image.symbols.name.take(pointers.symbol[bound]).texts()
    assert list(zip(source[bound], names, strict=True)) == [(int(at, 0), n) for at, n in binds]


@pytest.mark.parametrize("name", ["b-arm64.o", "b-x86_64.o", "arm64.dylib", "x86_64.dylib"])
def test_unwind_bytes_are_charged_to_their_function(sample, name):
    image = image_of(sample(name))
    sizes = {s["Name"]: s["Size"] for s in readobj(sample(name), "--sections", "Section")}
    assert charges(image, "[exception tables]") == {"guarded": sizes["__gcc_except_tab"]}
    frames = run("llvm-dwarfdump-19", "--eh-frame", sample(name))
    lengths = [int(length, 16) + 4 for length in re.findall(r"(\w+) \w+ FDE", frames)]
    charged = charges(image, "[unwind records]")
    del charged[None]
    if image.linked:
        # An entry of four bytes, and eight in the list of exception tables.
        assert charged["guarded"] - 12 in (0, *lengths)
    else:
        assert charged.total() == sizes["__compact_unwind"] + sum(lengths)


def test_statics_know_their_file_and_pay_for_their_stabs(sample):
    image = image_of(sample("arm64.dylib"))
    symbols = image.symbols.take(image.symbols.position >= 0)
    scopes = dict(zip(symbols.name.texts(), symbols.scope.texts(), strict=True))
    assert (scopes["steps"], scopes["_GLOBAL__sub_I_b.cpp"], scopes["d"]) == ("a.c", "b.cpp", "")
    # Its own entry, and a pair of N_FUN.
    assert charges(image, "[symbol table]")["local"] == 3 * 16


def test_exports_outlive_the_symbol_table(sample, tmp_path):
    content = bytearray(sample("arm64.dylib").read_bytes())
    command = content.index(struct.pack("<II", 2, 24))
    content[command + 8 : command + 24] = bytes(16)
    (tmp_path / "bare.dylib").write_bytes(content)
    image = image_of(tmp_path / "bare.dylib")
    assert image.stripped
    assert not image_of(sample("arm64.dylib")).stripped
    defined = image.symbols.take(image.symbols.position >= 0)
    ours = zip(defined.name.texts(), image.sections.address_of(defined.position), strict=True)
    imported = run("llvm-nm-19", "-uj", sample("arm64.dylib")).split()
    assert names_with(image, SymbolFlag.UNDEFINED) == {name[1:] for name in imported}
    assert set(ours) == {(n[1:], value) for n, _, value, _ in nm(sample("arm64.dylib"), "-g")}


def test_a_dsym_has_the_addresses_of_its_image(sample, tmp_path):
    run("dsymutil-19", "--flat", sample("arm64.dylib"), "-o", tmp_path / "debug")
    assert rows_of(tmp_path / "debug")["__TEXT,__text"]["file"] == 0
    image, debug = image_of(sample("arm64.dylib")), image_of(tmp_path / "debug")
    identity = run("llvm-dwarfdump-19", "--uuid", sample("arm64.dylib")).split()[1]
    assert image.debug_link.identity == bytes.fromhex(identity.replace("-", ""))
    assert debug.debug_link == image.debug_link


@pytest.mark.parametrize("name", ["fat.dylib", "fat64.dylib", "fat.a"])
def test_each_slice_of_a_fat_file_reads_as_its_thin_file(sample, name):
    assert {image.architecture for image in open_binary(sample(name)).images} == {"arm64", "x86_64"}
    rows_of(sample(name))
    for cpu in ("arm64", "x86_64"):
        chosen = binheft_json("size", sample(name), "--arch", cpu)
        assert chosen["totals"] == binheft_json("size", sample(cpu + sample(name).suffix))["totals"]


def test_an_encrypted_image_says_so(sample, tmp_path):
    run("clang-19", "--target=arm64-apple-ios15", "-c", sample("outside.c"), cwd=tmp_path)
    link = ("-arch", "arm64", "-platform_version", "ios", "15", "15", "outside.o", "-o", "app")
    run("ld64.lld-19", *link, cwd=tmp_path)
    assert not image_of(tmp_path / "app").notes
    content = bytearray((tmp_path / "app").read_bytes())
    content[content.index(struct.pack("<II", 0x2C, 24)) + 16] = 1
    (tmp_path / "app").write_bytes(content)
    assert "cryptid 1" in " ".join(objdump(tmp_path / "app", "--private-headers").split())
    assert "encrypted" in image_of(tmp_path / "app").notes[0]


def test_a_cut_file_names_what_is_cut(sample, tmp_path):
    const = readobj(sample("x86_64.dylib"), "--sections", "Section")[3]
    for name, length, what in [
        ("x86_64.dylib", 200, "the table of load commands"),
        ("x86_64.dylib", const["Offset"] + 1, "section __TEXT,__const"),
        ("x86_64.dylib", -1, "segment __LINKEDIT"),
        ("a-arm64.o", -1, "the string table"),
        ("fat.dylib", -1, "the arm64 slice"),
    ]:
        (tmp_path / "cut").write_bytes(sample(name).read_bytes()[:length])
        assert f"cut: truncated: {what} runs past the end" in refusal("size", tmp_path / "cut")


def test_two_releases_of_onnxruntime(sample):
    before, after = sample("ort22.dylib"), sample("ort23.dylib")
    text = [
        int(re.search(r"__text +(\w+)", objdump(path, "--arch=arm64", "-h"))[1], 16)
        for path in (before, after)
    ]
    rows = by_name(binheft_json("compare", before, after, "--arch", "arm64", "--top", "0")["rows"])
    assert rows["__TEXT,__text"]["delta"]["vm"] == text[1] - text[0]


def small_dylib(folder, source):
    command = "clang-19 --target=arm64-apple-macos13 -shared -nostdlib -fuse-ld=lld"
    return compiled(folder, "a.dylib", command, source)


def test_an_absolute_export_in_the_trie_owns_no_bytes(tmp_path):
    source = 'const char table[9000] = {1}; asm(".globl _number\\n_number = 5000");'
    path = small_dylib(tmp_path, source)
    run("llvm-strip-19", "--strip-all", path)
    assert not nm(path)
    rows = rows_of(path, "--by", "symbol")
    assert rows["table"]["vm"] == 9000 and "number" not in rows


def test_the_table_of_lazily_loaded_libraries_has_a_row(tmp_path):
    path = small_dylib(tmp_path, "int f(void) { return 1; }")
    size = rows_of(path)["[function starts]"]["file"]
    # lld does not write LC_LAZY_LOAD_DYLIB_INFO, but LC_FUNCTION_STARTS has its layout.
    path.write_bytes(path.read_bytes().replace(b"\x26\0\0\0\x10\0\0\0", b"\x3a\0\0\0\x10\0\0\0"))
    assert rows_of(path)["[lazily loaded libraries]"]["file"] == size
