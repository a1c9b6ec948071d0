"""Real references are shown as such, through stubs too, and guesses as guesses."""

import re

import numpy as np
import pytest

from binheft.graph.owners import references_between
from binheft.ledger.analysis import analyse
from tests.insights.builds import build
from tests.tools import binheft, binheft_json, run

CALLS = """
API int counter[9] = {1};
API int callee(int i) { return counter[i] * 3; }
API int caller(int i) { return callee(i) + 1; }
API int bystander(int i) { return i * 7; }
"""


def _names(items):
    return [item["name"] for item in items]


@pytest.mark.parametrize(
    ("tools", "flags"),
    [
        ("gcc", ()),
        ("gcc", ("-fno-plt",)),
        ("gcc", ("-fcf-protection", "-Wl,-z,ibtplt")),
        ("gcc", ("-Wl,-z,now", "-fuse-ld=mold")),
        ("gcc", ("-s", "-fuse-ld=lld")),
        ("gcc-arm64", ()),
    ],
)
def test_the_plt_and_got_are_seen_through(tmp_path, tools, flags):
    library = build(tmp_path, {"a.c": CALLS}, tools, flags, flags).library
    assert _names(binheft_json("why", library, "callee")["referrers"]) == ["caller"]
    assert _names(binheft_json("why", library, "counter")["referrers"]) == ["callee"]


def test_an_import_is_kept_by_its_caller(tmp_path):
    source = "int rand(void); API int entry(void) { return rand() + 1; }"
    why = binheft_json("why", build(tmp_path, {"a.c": source}).library, "rand")
    assert _names(why["chain"]) == ["entry", "rand@plt"]


@pytest.mark.parametrize("linked", [True, False])
def test_who_refers_to_whom_by_the_ledgers_owners(tmp_path, linked):
    built = build(tmp_path, {"a.c": CALLS})
    (analysis,) = analyse(built.library if linked else built.inputs[0])
    names = np.array(analysis.names(np.arange(len(analysis.attribution.size))))
    is_wanted = np.isin(names, ["caller", "callee", "bystander"]) & (
        analysis.attribution.symbol >= 0
    )
    referrer, referred = references_between(analysis, is_wanted)
    assert set(zip(names[referrer], names[referred], strict=True)) == {
        ("caller", "callee"),
        ("callee", "counter"),
    }


def test_the_address_point_of_a_vtable_is_no_near_miss_of_the_next(tmp_path):
    source = """struct First { virtual int f(); }; struct Second { virtual int f(); };
    int First::f() { return 1; } int Second::f() { return 2; }
    extern "C" API void *first() { return new First; }
    extern "C" API void *second() { return new Second; }"""
    library = build(tmp_path, {"a.cpp": source}, flags=("-fno-rtti",)).library
    for name in ("first", "second"):
        why = binheft_json("why", library, f"vtable for {name.capitalize()}")
        assert (_names(why["referrers"]), why["guessed_referrers"]) == ([name], [])


NEAR = """
    .section .rodata
    .type head, @object; head: .fill 64, 1, 1; .size head, 64
    .type table, @object; table: .fill 64, 1, 2; .size table, 64
    .text
    .globl guesser; .type guesser, @function
    guesser: lea table-8(%rip), %rax; ret; .size guesser, .-guesser
"""
FAR = """
    .globl outer; .type outer, @function; outer: call inner; ret; .size outer, .-outer
    .type inner, @function; inner: lea table(%rip), %rax; ret; .size inner, .-inner
"""


def test_a_guess_is_marked_and_gives_way_to_a_longer_real_chain(tmp_path):
    for name, source in (("guess", NEAR), ("both", NEAR + FAR)):
        (tmp_path / "a.s").write_text(source)
        run("gcc", "-shared", "-nostdlib", "a.s", "-o", f"{name}.so", cwd=tmp_path)
    guess, both = (
        binheft_json("why", tmp_path / name, "table") for name in ("guess.so", "both.so")
    )
    assert [(link["name"], link["via"]) for link in guess["chain"]] == [
        ("guesser", None),
        ("table", "guess"),
    ]
    assert "refers to" not in binheft("why", tmp_path / "guess.so", "table").stdout
    assert [link["via"] for link in both["chain"]] == [None, "reference", "reference"]
    assert (_names(both["referrers"]), _names(both["guessed_referrers"])) == (
        ["inner"],
        ["guesser"],
    )


def test_a_loaded_constant_is_no_jump_table_though_its_numbers_lead_into_code(tmp_path):
    """lld puts the constants before the code, so any small number is a distance into that."""
    source = """
    typedef int Four __attribute__((vector_size(16)));
    void idle(void) { __asm__(".fill 30000, 1, 0x90"); }
    API Four entry(Four v) { return v + (Four){20001, 20002, 20003, 20004}; }"""
    library = build(tmp_path, {"a.c": source}, "clang", (), ["-Wl,--no-gc-sections"]).library
    assert not binheft_json("why", library, "idle")["chain"]


def test_a_number_in_a_table_of_the_loader_is_no_reference(tmp_path):
    source = "const int idle[99] = {1}; API int entry(int i) { return i; }"
    built = build(tmp_path, {"a.c": source}, "msvc-style", ())
    rows = (line.split() for line in (tmp_path / "library.dll.map").read_text().splitlines())
    address = next(int(row[2], 16) for row in rows if row[1:2] == ["idle"]) % 2**28
    library = build(tmp_path, {"a.c": source}, "msvc-style", (), [f"/timestamp:{address}"]).library
    assert library == built.library
    assert not binheft_json("why", library, "idle")["chain"]


def test_a_number_that_equals_an_offset_in_a_pe_is_only_a_guess(tmp_path):
    source = """int _fltused; void idle(void) {}
    API double entry(double x) { return x * __builtin_bit_cast(double, 0x4000000000001000); }"""
    library = build(tmp_path, {"a.cpp": 'extern "C" {' + source + "}"}, "msvc-style", ()).library
    assert re.search(r"idle +0*180001000", library.with_suffix(".dll.map").read_text())
    assert "if a guess on the way is right" in binheft("why", library, "idle").stdout
