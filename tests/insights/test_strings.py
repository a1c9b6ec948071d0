import re

import pytest

from benchmarks.corpus import fetch
from binheft.build.runtime import SOURCE, Switches, build_runtime
from binheft.build.toolchains import find_toolchain
from binheft.insights.prose import is_doc
from binheft.insights.sources import source_literals
from binheft.insights.strings import compare_strings, list_strings
from tests.insights.builds import build
from tests.tools import binheft, binheft_json, refusal, run


def _doc(name):
    return (
        f"{name} combines two tensors, element by element. The second may have fewer axes than "
        "the first, in which case it is repeated for each of the leading axes. The result has "
        "the shape of the first input, and the same element type as both of them."
    )


NOT_DOCS = [
    "Failed to open the model file because it is locked by another process; close that and retry.",
    "the tensor %s has %d dimensions, but the operator that is to use it as its input takes %zu",
    "/home/builder/a folder with spaces in the name of it/and one more of the same/src/the_file.cc",
    "void ns::Registry<T>::Add(const std::string&, std::function<void(ns::Schema&)>) [with T = "
    "float; std::string = std::__cxx11::basic_string<char>; size_t = long unsigned int; U = "
    "std::vector<int, std::allocator<int> >]",
    "{ One = Constant <value = float {1.0}>() Cast = CastLike (One, input) Abs = Abs(input) Sum = "
    "Add (Cast, Abs) Half = Constant <value = float {0.5}>() Out = Div (input, Sum) Y = Mul "
    "(Out, Half) Z = Neg (Y) }",
    "The session could not be created with the options that were given. Please check that the "
    "provider is installed and that the driver is recent enough for it, then start the program "
    "again with a higher level of logging.",
    " is not one of the values that this attribute may have in the version of the model, which is ",
    "Copyright (c) 2020 The Authors. Anyone may use this work for any purpose and may pass it on, "
    "if this notice is kept with it. It comes with no warranty, and the authors are not liable "
    "for what it does or for what it fails to do.",
    '"""Splits a text into the words that it has, and returns them in the order in which they '
    'came. This is used by all of the other parts of the program."""\nimport re\n\n'
    "def split(text):\n    # Each of the words is an item of it.\n    return text.split()\n",
    "select name from people where age is not null and town in (select town from towns where "
    "size is large) and name is not like the_other and all of these are in the same group as "
    "that one or this one order by name",
    "a about above after again against all am an and any are as at be because been before being "
    "below between both but by can did do does doing down during each few for from further had "
    "has have having he her here hers him his how if in into is it its just me more most my no",
]
DOCS = [
    _doc("Add"),
    "Optional bias that is added to each channel of the result. The default is a tensor of zeros.",
    "\nRounds each element of the input to the nearest whole number,\n"
    "with ties going to the even one.\n",
    "Berechnet die Summe zweier Tensoren, Element um Element. Der zweite darf weniger Achsen "
    "haben als der erste und wird dann entlang jeder vorderen Achse wiederholt. Das Ergebnis hat "
    "die Form des ersten Tensors.",
]


def test_documentation_is_told_from_other_long_text():
    assert [text for text in NOT_DOCS + DOCS if is_doc(text.encode())] == DOCS


SURVIVORS = f"""#include <string>
#ifdef NO_DOCS
#define DOC(text) ""
#else
#define DOC(text) text
#endif
static const std::string copied = "{_doc("Copied")}";
extern const char idle[] = "{_doc("Idle")}";
extern const int beside[] = {{1, 2, 3, 4, 5}};
API extern const char published[] = "{_doc("Published")}";
const char *table[] = {{"{_doc("Listed")}", DOC("{_doc("Gone")}")}};
API const char *Nothing() {{ return ""; }}
API const char *FillDoc() {{
  return R"DOC({_doc("Filled")})DOC";
}}
API const char *Pick(int i) {{ return beside[i] ? table[i] : copied.c_str(); }}
"""


@pytest.fixture(scope="module", params=["gcc -O2", "gcc -Os", "clang -O2"])
def pair(request, tmp_path_factory):
    folder, (tools, level) = tmp_path_factory.mktemp("docs"), request.param.split()
    return [
        build(
            folder / name, {"defs.cc": SURVIVORS}, tools, (level, "-ffunction-sections", flag)
        ).library
        for name, flag in (("with", "-DDOCS"), ("without", "-DNO_DOCS"))
    ]


def test_each_survivor_has_its_cause_and_line(pair):
    rows = binheft_json("strings", *pair, "--docs", "--source", pair[1].parent)["rows"]
    found = {row["text"].split()[0]: (row["status"], row["cause"]) for row in rows}
    assert found == {
        "Copied": ("survived", "copied into a std::string by the static initialiser of defs.cc"),
        "Idle": ("survived", "unreferenced, but kept with the rest of .rodata"),
        "Published": ("survived", "exported as published"),
        "Listed": ("survived", "referenced by Pick(int), through table"),
        "Filled": ("survived", "referenced by FillDoc()"),
        "Gone": ("removed", ""),
    }
    lines = (pair[1].parent / "defs.cc").read_text().splitlines()
    for row in rows:
        assert row["text"] in lines[row["line"] - 1]
        # GCC copies this one from 16-byte constants, and has its last bytes in the code.
        assert row["size"] == len(row["text"]) + row["text"].endswith("them.")
        assert bool(row["fix"]) == (row["status"] == "survived")


def test_the_reverse_comparison_has_an_added_string(pair):
    added = compare_strings(pair[1], pair[0]).having("added")
    assert [row.text for row in added] == [_doc("Gone")]


def test_folded_rows_keep_the_total(pair):
    whole, cut = (binheft_json("strings", pair[0], "--docs", "--top", top)["rows"] for top in "02")
    assert (len(whole), len(cut)) == (6, 3)
    assert sum(row["size"] for row in whole) == sum(row["size"] for row in cut)


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "html"])
def test_each_format_gives_the_cause(pair, format):
    assert "referenced by FillDoc" in binheft("strings", *pair, "--docs", "--format", format).stdout


def test_a_source_that_is_no_directory_is_refused(pair):
    assert "not a directory" in refusal("strings", pair[0], "--source", pair[0])


TRICKY = r"""
// "in a comment" \
   "still in it"
/* "in another" */ const char quote = '"'; const long big = 1'000'000;
const char *texts[] = {
  "adjacent " /* between */ "literals"
  " over two lines",
  "escapes \t\n\\\" \101\x42 \u00e9",
  R"x(raw "quoted" )" and
a second line)x" " joined",
  "con\
tinued",
  u8"prefixed", "a // b /* c */",
};
"""


@pytest.mark.parametrize(
    "saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_source_literals_have_the_values_that_the_compiler_gives(tmp_path, saved):
    main = '#include <stdio.h>\nint main() { for (auto t : texts) printf("%s|", t); }'
    (tmp_path / "a.cpp").write_bytes(saved(TRICKY + main))
    run("g++", "-w", "-std=c++17", "a.cpp", "-o", "a", cwd=tmp_path)
    values = [text.encode() for text in run(tmp_path / "a").split("|")[:-1]]
    assert list(source_literals(saved(TRICKY))) == list(
        zip(values, [6, 8, 9, 11, 13, 13], strict=True)
    )


@pytest.mark.parametrize("toolchain", ["gcc", "clang", "mingw", "clang-cl"])
def test_every_survivor_of_the_included_runtime_is_found_with_its_cause(tmp_path, toolchain):
    before, after = (
        build_runtime(
            find_toolchain(toolchain), tmp_path / str(off), Switches(no_docs=off), False
        ).library
        for off in (False, True)
    )
    result = compare_strings(before, after)
    opening = re.compile(rb"[{\w}]+ \(since opset [{\w}]+\) [^\0]*")
    present = sorted(text.decode().strip() for text in opening.findall(after.read_bytes()))
    assert sorted(row.text.strip() for row in result.having("survived")) == present
    assert len(result.having("removed")) == len(opening.findall(before.read_bytes())) - len(present)

    forms = {
        name: (form, path.name)
        for path in (SOURCE / "schemas").glob("*.cpp")
        for name, form in re.findall(r"OP\((\w+), \w+, (\w+),", path.read_text())
    } | {"Softmax": ("STRING", "neural.cpp"), "{name}": ("TEMPLATE", "")}
    causes = {
        "STRING": "copied into a .*initialiser of {}",
        "EXTERN": "unreferenced",
        "TEMPLATE": "referenced by .*Register",
    }
    for row in result.having("survived"):
        form, file = forms[row.text.split()[0]]
        assert re.match(causes[form].format(file), row.cause), row
        assert row.fix


@pytest.mark.parametrize("name", ["ort23.so", "ort23.dll"])
def test_the_documentation_that_onnxruntime_ships(name):
    rows = list_strings(fetch(name), docs=True).rows
    long = [row for row in rows if row.size > 200]
    assert len(long) == pytest.approx(507, rel=0.05)
    assert sum(row.size for row in long) == pytest.approx(350_000, rel=0.05)
    assert rows[0].text.lstrip().startswith("Scan can be used")
    assert not [row for row in rows if "= Constant" in row.text[:80] or "[with T" in row.text]


def test_the_names_in_a_pes_directories_are_not_literals(tmp_path):
    source = 'API const char *a_rather_long_export(void) { return "the only literal"; }'
    library = build(tmp_path, {"a.c": source}, "msvc-style").library
    assert [row.text for row in list_strings(library).rows] == ["the only literal"]


def test_instantiations_of_one_template_are_one_cause(tmp_path):
    source = f"""template <int N> API const char *Schema();
    template <> API const char *Schema<1>() {{ return "{_doc("One")}"; }}
    template <> API const char *Schema<2>() {{ return "{_doc("Two")}"; }}"""
    library = build(tmp_path, {"a.cpp": source}).library
    shown = binheft("strings", library, library, "--docs").stdout
    assert all(f"Schema<{arguments}>()" in shown for arguments in ("", "1", "2"))


def test_the_messages_that_rust_runs_together_are_no_documentation(tmp_path):
    parts = _doc("Add").split(" ")
    messages = [" ".join(parts[at : at + 5]) + " " for at in range(0, len(parts), 5)]
    messages[-1] += "\\0."
    arms = "".join(f'{n} => "{text}",' for n, text in enumerate(messages))
    source = f'#[no_mangle] pub fn text(i: u8) -> &\'static str {{ match i {{ {arms} _ => "" }} }}'
    (tmp_path / "a.rs").write_text(source)
    run("rustc", "--crate-type=cdylib", "a.rs", cwd=tmp_path)
    rows = list_strings(tmp_path / "liba.so").rows
    assert [row.doc for row in rows if is_doc(row.text.encode()) and "tensors" in row.text] == [
        False
    ]
