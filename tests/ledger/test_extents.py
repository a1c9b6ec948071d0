"""Class goes by what the bytes are, and a guess at where something ends has a bound."""

from pathlib import Path

import pytest

from binheft.formats.binary import open_binary
from binheft.ledger.analysis import read_ledger
from binheft.ledger.explained import LONGEST_UNSIZED
from binheft.ledger.sections import by_section
from binheft.ledger.tables import LONGEST_GUESS
from binheft.ledger.views import size_result
from binheft.model.size import Chip, Companions, Query
from tests.planted import compiled, rows_of
from tests.tools import binheft_json, run

BLOB = 1 << 18
CASES = 700
AFTER = f".fill {BLOB // 4}, 4, 0x80808081\n"


@pytest.mark.parametrize(
    ("data", "least", "most"),
    [
        (".quad 0x8182838485868788\n", 8, LONGEST_GUESS),
        (f".rept {CASES}\n.long use - own + 1\n.endr\n", 4 * CASES, 4 * CASES),
        (f".rept {CASES}\n.quad other\n.endr\n", 8 * CASES, 8 * CASES + LONGEST_GUESS),
    ],
    ids=["constant", "jump table", "pointer table"],
)
def test_what_follows_a_table_is_not_its_users(
    tmp_path: Path, data: str, least: int, most: int
) -> None:
    section = ".data.rel.ro" if "other" in data else ".rodata"
    source = f""".text
    .globl use; .type use, @function
    use: lea own(%rip), %rax; ret
    .size use, . - use
    .section .data; other: .quad 0
    .section {section}; own: {data}{AFTER}"""
    path = compiled(tmp_path, "a.so", "gcc -s -shared -nostdlib -Wl,-Bsymbolic", source, ".s")
    assert least <= rows_of(path, "symbol", "--only", "rodata")["use"]["vm"] <= most
    assert max(binheft_json("size", path)["explained"].values()) < 0.05


@pytest.mark.parametrize(
    ("flags", "section", "kind"), [("-s", ".rodata", "object"), ("", ".text", "function")]
)
def test_a_symbol_of_no_size_does_not_own_all_that_follows_it(
    tmp_path: Path, flags: str, section: str, kind: str
) -> None:
    source = f".section {section}\n.globl first\n.type first, @{kind}\nfirst: .long 1\n{AFTER}"
    rows = rows_of(
        compiled(tmp_path, "a.so", f"gcc {flags} -shared -nostdlib", source, ".s"), "symbol"
    )
    assert rows["first"]["inferred"]
    assert rows[f"[unnamed in {section}]"]["vm"] > 0.7 * BLOB


def test_the_runtimes_handle_does_not_swallow_a_nameless_variable(tmp_path: Path) -> None:
    source = "static volatile char own[400] = {1}; int get(int i) { return own[i]; }"
    run("strip", "-x", compiled(tmp_path, "a.o", "gcc -c -fPIC", source))
    run("gcc", "-shared", "a.o", "-o", "a.so", cwd=tmp_path)
    rows = rows_of(tmp_path / "a.so", "symbol", "--only", "data")
    assert (rows["__dso_handle"]["vm"], rows["[unnamed in .data]"]["vm"] >= 400) == (8, True)


@pytest.fixture(scope="module")
def firmware(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("firmware")
    (folder / "a.ld").write_text("""
    MEMORY { FLASH (rx) : ORIGIN = 0x8000000, LENGTH = 64K
      RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 32K }
    SECTIONS { .text : { *(.text*) *(.rodata*) } >FLASH
      .data : { *(.data*) *(.ramfunc) } >RAM AT>FLASH  .bss : { *(.bss*) } >RAM }""")
    source = """
    const char font[6000] = {1}; char settings[4000] = {1}; char buffer[7000];
    __attribute__((section(".ramfunc"), noinline)) int fast(int x) { return x * settings[x]; }
    const char *motto(void) { return "a literal that lies among the code"; }
    void start(void) { volatile int i = 0; buffer[i] = font[fast(i)]; }
    """
    command = "arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb -nostdlib -g -Os -fdata-sections"
    return compiled(folder, "a.elf", f"{command} -Wl,-e,start,-Map=a.map -Ta.ld", source)


def test_class_totals_are_the_same_however_little_is_read(firmware: Path) -> None:
    totals = read_ledger(firmware).totals()
    assert by_section(firmware, open_binary(firmware).images[0])[1].totals() == totals
    assert (totals["data"], totals["bss"]) == (4000, 7000)
    assert 6000 <= totals["rodata"] < 6064
    assert totals["code"] < 128


def test_a_literal_among_code_is_charged_to_its_user(firmware: Path) -> None:
    found = rows_of(firmware, "symbol", "--only", "rodata")
    assert found["motto"]["vm"] == len("a literal that lies among the code") + 1


def test_data_counts_in_both_its_regions(firmware: Path) -> None:
    ledger = read_ledger(firmware, Companions(map_file=firmware.with_suffix(".map")))
    text, data, bss = map(int, run("size", "-A", firmware).split()[6:15:3])
    result = size_result(ledger, Query(("region", "symbol"), top=0))
    flash, ram, rest = sorted(result.rows, key=lambda row: row.name)
    assert (flash.chip, ram.chip) == (Chip(text + data, 0), Chip(0, data + bss))
    assert (rest.chip, result.rows[-1]) == (Chip(0, 0), rest)
    assert result.selected.file == firmware.stat().st_size
    ranked = size_result(ledger, Query(("symbol",), top=3)).rows[:3]
    assert [(row.name, row.chip) for row in ranked] == [
        ("settings", Chip(4000, 4000)),
        ("buffer", Chip(0, 7000)),
        ("font", Chip(6000, 0)),
    ]


def _with_blob(folder: Path, command: str, after: str = "") -> Path:
    source = f".section {'.rdata' if 'mingw' in command else '.rodata'}\nfirst: .long 1\n"
    return compiled(folder, "a.out", f"{command} -shared -nostdlib", source + AFTER + after, ".s")


def test_a_variable_of_no_size_has_a_bound_though_the_file_has_its_symbols(tmp_path: Path) -> None:
    path = _with_blob(tmp_path, "gcc")
    binheft_json("snapshot", path, "--output", saved := tmp_path / "a.binheft")
    for file in (path, saved):
        rows = rows_of(file, "symbol", "--only", "rodata")
        assert {name: row["vm"] for name, row in rows.items()} == {
            "first": LONGEST_UNSIZED,
            "[unnamed after first]": BLOB + 4 - LONGEST_UNSIZED,
        }
        assert max(binheft_json("size", file)["explained"].values()) <= LONGEST_UNSIZED / BLOB


@pytest.mark.parametrize("mark", [".globl first_end\nfirst_end:\n", "firstSize: .long 0\n"])
def test_an_embedded_file_reaches_the_mark_of_its_end(tmp_path: Path, mark: str) -> None:
    path = _with_blob(tmp_path, "gcc", mark)
    assert rows_of(path, "symbol", "--only", "rodata")["first"]["vm"] == BLOB + 4
    assert min(binheft_json("size", path)["explained"].values()) == 1


def test_where_no_symbol_has_a_size_a_long_one_keeps_its_row_but_not_its_share(
    tmp_path: Path,
) -> None:
    path = _with_blob(tmp_path, "x86_64-w64-mingw32-gcc")
    assert rows_of(path, "symbol", "--only", "rodata")["first"]["vm"] >= BLOB
    assert max(binheft_json("size", path)["explained"].values()) < 0.3


def test_a_section_named_like_a_row_of_ours_is_the_files_own(tmp_path: Path) -> None:
    source = '.section "[common]", "a"\n.fill 100\n.comm shared, 40\n'
    path = compiled(tmp_path, "a.o", "gcc -c", source, ".s")
    rows = rows_of(path, "symbol")
    assert (rows["[unnamed in [common]]"]["vm"], rows["shared"]["vm"]) == (100, 40)
