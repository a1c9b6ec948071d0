"""Each finding, against planted sizes."""

import re

import pytest

from binheft.insights.savings import find_savings
from tests.insights.builds import build, items
from tests.tools import binheft, binheft_json, run

PROSE = (
    "Computes the sum of two tensors, element by element. The second may have fewer axes than "
    "the first, in which case it is repeated for each of the leading axes. The result has the "
    "shape of the first input, and the same element type as both of them."
)
HEADER = "static const int header_table[500] = {3, 1, 4, 1, 5};\n"
BODY = "{ int s = 0; for (int i = 0; i < n; i++) s += sink(p[i] * 7 + s); return s; }"
SOURCES = {
    "a.cpp": HEADER
    + f"""
    int sink(int), other(int);
    static const char sum_text[] = "{PROSE}";
    int mostly_zero[4000] = {{1}};
    int dense[100] = {{{", ".join(map(str, range(1, 101)))}}};
    static const char *const words[] = {{{", ".join(f'"word{n}"' for n in range(40))}}};
    static const int distinct_a[300] = {{1, [299] = 1}}, distinct_b[300] = {{1, [299] = 2}};
    static const int *const points_a[4] = {{distinct_a}}, *const points_b[4] = {{distinct_b}};
    int at_load = sink(3);
    template <int N> OPAQUE int scaled(const int *p, int n) {{
      int s = 0; for (int i = 0; i < n; i++) s += sink(p[i] * N + s) ^ other(s + N); return s;
    }}
    template <int... N> int all(const int *p, int n) {{ return (scaled<N>(p, n) + ...); }}
    OPAQUE int twin_a(const int *p, int n) {BODY}
    OPAQUE int twin_b(const int *p, int n) {BODY}
    OPAQUE int near_twin(const int *p, int n) {BODY.replace("sink", "other")}
    API const void *text(int i) {{
      const void *all[] = {{sum_text, words, points_a, points_b, header_table}};
      return all[i];
    }}
    API int entry(int i) {{
      return mostly_zero[i]++ + dense[i]++ + at_load + twin_a(dense, i) + twin_b(dense, i + 1)
        + near_twin(dense, i) + all<{", ".join(map(str, range(11, 41)))}>(dense, i);
    }}""",
    "b.cpp": HEADER + "API const int *second() { return header_table; }",
}


@pytest.fixture(scope="module", params=["objects", "image"])
def case(request, tmp_path_factory):
    flags = ("-w", "-g", "-std=c++17", "-ffunction-sections")
    built = build(tmp_path_factory.mktemp("findings"), SOURCES, "clang", flags)
    inputs = built.inputs if request.param == "objects" else [built.library]
    sizes = {
        name: int(size, 16)
        for size, name in re.findall(r"^\w+ (\w+) \w (.*)$", run("nm", "-SC", built.library), re.M)
    }
    return inputs, find_savings(inputs, top=0), sizes


def test_a_table_from_a_header_is_a_duplicate_and_lookalikes_are_not(case):
    assert items(case[1], "duplicate-data") == {"header_table (b.cpp)": 2000}


def test_identical_functions_must_call_the_same_things(case):
    _, savings, sizes = case
    name = "twin_b(int const*, int)"
    assert items(savings, "identical-functions") == {name: sizes[name]}


def test_doc_strings(case):
    assert items(case[1], "doc-strings") == {"sum_text": len(PROSE) + 1}


def test_zeros_stored_in_the_file(case):
    finding = next(finding for finding in case[1].findings if finding.kind == "zero-data")
    assert items(case[1], "zero-data") == {"mostly_zero": 15996}
    assert (finding.file, finding.vm) == (15996, 0)


def test_pointer_tables(case):
    (item,) = next(f.items for f in case[1].findings if f.kind == "pointer-tables")
    assert (item.name, item.bytes, item.count) == ("words", 320, 40)


def test_template_families(case):
    _, savings, sizes = case
    (item,) = next(f.items for f in savings.findings if f.kind == "template-families")
    expected = sum(size for name, size in sizes.items() if "scaled<" in name)
    assert (item.name, item.bytes, item.count) == ("scaled<>", expected, 30)


def test_static_initializers(case):
    _, savings, sizes = case
    (item,) = next(f.items for f in savings.findings if f.kind == "static-initializers")
    assert (item.name, item.bytes) == ("_GLOBAL__sub_I_a.cpp", sizes["_GLOBAL__sub_I_a.cpp"])


def test_stripping_saves_what_was_said_and_the_exports_are_listed(tmp_path):
    library = build(tmp_path, SOURCES, "clang", ("-w", "-g", "-std=c++17")).library
    savings = find_savings([library], top=0)
    run("llvm-strip-19", "--keep-section=.comment", library, "-o", tmp_path / "stripped")
    actual = library.stat().st_size - (tmp_path / "stripped").stat().st_size
    predicted = savings.bytes_of("debug-info") + savings.bytes_of("symbol-table")
    # Each section that goes also takes a 64-byte header and its name.
    assert 0 <= actual - predicted < 1200
    assert set(items(savings, "exported-symbols")) == {"entry(int)", "text(int)", "second()"}


@pytest.mark.parametrize("top", ["0", "1"])
def test_items_add_up_to_findings_and_findings_to_the_total(case, top):
    document = binheft_json("savings", *case[0], "--top", top)
    for finding in document["findings"]:
        assert sum(item["bytes"] for item in finding["items"]) == finding["bytes"]
    counted = [finding["bytes"] for finding in document["findings"] if finding["counted"]]
    assert counted == sorted(counted, reverse=True)
    assert document["totals"]["bytes"] == sum(counted)


def test_a_dead_duplicate_doc_string_counts_once(tmp_path):
    source = f"""const char one[] = "{PROSE}", two[] = "{PROSE}", three[] = "{PROSE}";
    API const char *entry(void) {{ return one; }}"""
    savings = find_savings(build(tmp_path, {"a.c": source}).inputs, top=0)
    size = len(PROSE) + 1
    assert items(savings, "unreferenced-data") == {"two": size, "three": size}
    assert items(savings, "doc-strings") == {"one": size}
    assert not savings.bytes_of("duplicate-data")


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "html"])
def test_each_format_shows_the_items_and_the_fix(case, format):
    done = binheft("savings", *case[0], "--format", format)
    assert done.returncode == 0, done.stderr
    assert "mostly_zero" in done.stdout and ".bss" in done.stdout
