import pytest

from tests.insights.builds import build
from tests.tools import binheft, binheft_json, refusal

SOURCE = """
namespace codec {
extern const int shared_table[100] = {1}, own_table[1000] = {1}, idle_table[50] = {1};
OPAQUE int Lookup(int i, const char **note) {
  *note = "the checksum of the\\nframe is wrong";
  return own_table[i] + shared_table[i];
}
OPAQUE int Decode(int i, const char **note) { return Lookup(i, note) + 1; }
OPAQUE int Detour(int i, const char **note) { return Decode(i, note) * 3; }
}
extern "C" API int near(int i, const char **note) { return codec::Decode(i, note) + 2; }
extern "C" API int far(int i, const char **note) { return codec::Detour(i, note) + 4; }
extern "C" API int direct(int i) { return codec::shared_table[i]; }
"""
DECODE, LOOKUP = (f"codec::{name}(int, char const**)" for name in ("Decode", "Lookup"))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("why"), {"a.cpp": SOURCE}, "clang", flags=())


@pytest.mark.parametrize("typed", ["codec::own_table", "_ZN5codec9own_tableE", "OWN_tab"])
@pytest.mark.parametrize("linked", [True, False])
def test_the_chain_is_the_shortest(built, typed, linked):
    why = binheft_json("why", built.library if linked else built.inputs[0], typed)
    assert [link["name"] for link in why["chain"]] == ["near", DECODE, LOOKUP, "codec::own_table"]
    assert (why["root"], why["exact"]) == ("exported", not linked)


@pytest.mark.parametrize("typed", ["codec::Lookup", "codec::Lookup(int,char const **)"])
def test_what_leaves_with_it_is_what_only_it_keeps(built, typed):
    why = binheft_json("why", built.library, typed)
    leaving = {item["name"]: item["bytes"] for item in why["retained"]["items"]}
    own = leaving.pop(LOOKUP)
    assert leaving == {"codec::own_table": 4000, '"the checksum of the frame is wrong"': 35}
    assert why["retained"]["vm"] == own + 4035


def test_a_piece_of_a_string_is_found_across_its_line_break(built):
    why = binheft_json("why", built.library, "of the frame")
    assert [link["name"] for link in why["chain"]][:-1] == ["near", DECODE, LOOKUP]


def test_an_unreferenced_symbol_has_no_chain(built):
    assert binheft_json("why", built.library, "idle_table")["chain"] == []
    assert "is unreferenced" in binheft("why", built.library, "idle_table").stdout


def test_several_matches_are_named(built):
    why = binheft_json("why", built.library, "_table")
    assert why["symbol"]["name"] == "codec::own_table"
    assert any("codec::shared_table" in note for note in why["notes"])


def test_a_slip_gets_a_suggestion(built):
    assert DECODE in refusal("why", built.library, "Decoed")
    assert "did you mean" not in refusal("why", built.library, "qqqqzzzz")


def test_an_immediate_that_looks_like_a_reference_is_none(tmp_path):
    # The last byte of the MOV and the opcode of the AND read as `fsubs 0x...(%rip)`.
    source = """const char table[100000] = {1};
    API int entry(int i) { __asm__("mov %%ebx, %%eax; and $0xc000, %%eax" : "=a"(i)); return i; }"""
    library = build(tmp_path, {"a.c": source + "API const char live[] = {1};"}, flags=()).library
    assert bytes.fromhex("89d82500c00000") in library.read_bytes()
    why = binheft_json("why", library, "table")
    assert (why["chain"], why["referrers"]) == ([], [])


def test_an_empty_string_stored_in_the_tail_of_another_does_not_keep_it(tmp_path):
    source = """__attribute__((noipa)) const char *words(void) { return "a text of some length"; }
    API const char *empty(void) { return ""; }
    API const char *outer(void) { return words(); }"""
    library = build(tmp_path, {"a.c": source}).library
    why = binheft_json("why", library, "a text of")
    assert [item["name"] for item in why["referrers"]] == ["words"]
