"""Each lever's flags, on the tools that it names."""

from dataclasses import replace

import pytest

from binheft.levers import table
from binheft.levers.lever import MACRO, Risk
from binheft.levers.toolchain import Compiler, Flags, Linker, Toolchain, choosing
from binheft.model.platforms import Format
from binheft.shrink.probe import Probe
from binheft.shrink.recipes import filled
from tests.tools import run

GCC = Toolchain(Format.ELF, Compiler.GCC, Linker.BFD, cc=("gcc",), cxx=("gcc",))
CL = ("clang", "--driver-mode=cl", "--target=x86_64-pc-windows-msvc")
CLANG_CL = Toolchain(
    Format.PE, Compiler.CLANG_CL, Linker.LLD_LINK, cc=CL, direct_linker=("lld-link",)
)


def all_flags(toolchain, but=()):
    levers = (lever for lever in table.LEVERS.values() if lever not in but)
    flags = sum(filter(None, (lever.flags(toolchain) for lever in levers)), Flags())
    return flags.replacing(MACRO, "NO_DOCS")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / table.EXPORTS_FILE).write_text("{ global: *; };\n")
    (tmp_path / table.ORDER_FILE).write_text("main\n")
    return tmp_path


@pytest.mark.parametrize(
    ("linker", "too_new"),
    [
        (Linker.BFD, ()),
        (Linker.GOLD, ()),
        (Linker.LLD, (table.LTO, table.PACK_RELOCATIONS)),
        (Linker.MOLD, (table.PACK_RELOCATIONS,)),
    ],
)
def test_gcc_and_each_linker_take_all_of_their_flags(folder, linker, too_new):
    flags = choosing(linker) + all_flags(replace(GCC, linker=linker), but=too_new)
    assert Probe(GCC, folder).refusal(flags) == ""


def test_clang_cl_and_lld_link_take_all_of_theirs(folder):
    assert Probe(CLANG_CL, folder).refusal(all_flags(CLANG_CL)) == ""


def test_wasm_ld_takes_all_of_its_flags_and_is_advised_no_others(folder):
    wasm = Toolchain(Format.WASM, Compiler.CLANG, Linker.WASM_LD)
    flags = filled(all_flags(wasm), folder, folder)
    (folder / "a.cpp").write_text("int one() { return 1; }")
    target = ("--target=wasm32", "-nostdlib", "-Wl,--no-entry,--fatal-warnings")
    run("clang", *target, *flags.compile, *flags.cxx, *flags.link, "a.cpp", cwd=folder)
    assert (table.FOLD.advice(wasm), table.VERSION_SCRIPT.advice(wasm)) == (None, None)


@pytest.mark.parametrize(
    ("toolchain", "flags", "complaint"),
    [
        (GCC, Flags(("-fno-such-flag",)), "-fno-such-flag"),
        (GCC, Flags(link=("-Wl,-z,no-such-word",)), "ignored"),
        (GCC, choosing(Linker.LLD) + Flags(("-flto",), ("-flto",)), "main"),
        (CLANG_CL, Flags(link=("/OPT:NONSENSE",)), "nonsense"),
    ],
)
def test_a_flag_that_is_refused_or_passed_over_is_found_out(folder, toolchain, flags, complaint):
    assert complaint in Probe(toolchain, folder).refusal(flags)


def test_advice_names_another_linker_where_it_takes_one():
    assert table.FOLD.advice(GCC) == (
        "Compile with -ffunction-sections and link with -fuse-ld=lld -Wl,--icf=all."
    )
    rust = Toolchain(Format.ELF, Compiler.RUSTC, Linker.LLD)
    assert table.FOLD.advice(rust) == "Link with -Clink-arg=-Wl,--icf=all."


def test_each_risk_has_a_lever_and_each_risky_lever_its_price():
    risky = [lever for lever in table.LEVERS.values() if lever.risk]
    assert {lever.risk for lever in risky} == set(Risk)
    assert all(lever.price for lever in risky)
