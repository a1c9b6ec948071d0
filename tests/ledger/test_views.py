import csv
import io
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from binheft.ledger.analysis import read_ledger
from binheft.ledger.comparison import compare_ledgers
from binheft.ledger.qualified import family_of, namespace_of
from binheft.ledger.views import size_result
from binheft.model.size import VIEWS, Query
from tests.planted import PROGRAM, compiled, data_sizes, rows_of
from tests.tools import binheft, binheft_json, run

TEMPLATES = """
namespace audio { namespace codec { extern const char table[4000] = {1}; }
template <int N> struct Buffer { static const char zeros[N]; };
template <int N> const char Buffer<N>::zeros[N] = {1};
template struct Buffer<100>; template struct Buffer<200>; template struct Buffer<300>; }
namespace video { extern const char table[900] = {1};
struct Base { virtual ~Base(); }; Base::~Base() {} }
"""
COMMANDS = [
    "gcc -g",
    "gcc -s -shared -fPIC",
    "clang -g -c",
    "x86_64-w64-mingw32-gcc -g",
    "clang --target=x86_64-pc-windows-msvc -c",
    "clang --target=arm64-apple-macos -c",
    "clang --target=wasm32 -c",
]
queries = st.builds(
    Query,
    by=st.lists(st.sampled_from(VIEWS), min_size=1, max_size=3, unique=True).map(tuple),
    top=st.integers(0, 4),
)


@pytest.fixture(scope="module", params=COMMANDS)
def pair(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory):
    sources = (PROGRAM, PROGRAM.replace("3000", "9000").replace("second", "other"))
    paths = [compiled(tmp_path_factory.mktemp("build"), "a.exe", request.param, s) for s in sources]
    return [(read_ledger(path), path.stat().st_size) for path in paths]


def leaves(rows, above=()):
    for row in rows:
        yield from (
            leaves(row.children, (*above, row.name))
            if row.children
            else [((*above, row.name), row)]
        )


@settings(max_examples=25)
@given(query=queries)
def test_rows_add_up_in_every_view(pair, query: Query) -> None:
    ledger, file_size = pair[0]

    def check(rows, file: int, vm: int) -> None:
        assert (sum(row.file for row in rows), sum(row.vm for row in rows)) == (file, vm)
        for row in rows:
            if row.children:
                check(row.children, row.file, row.vm)

    result = size_result(ledger, query)
    check(result.rows, file_size, result.totals["vm"])


@settings(max_examples=20)
@given(query=queries)
def test_comparisons_are_consistent(pair, query: Query) -> None:
    (old, old_size), (new, new_size) = pair
    assert compare_ledgers(old, old, query).rows == ()
    assert (
        sum(row.delta.file for row in compare_ledgers(old, new, query).rows) == new_size - old_size
    )
    # A moved checkout is shown under the later build's folder, so paths are left out here.
    whole = Query(tuple(v for v in query.by if v not in ("unit", "directory", "source")), top=0)
    forward = dict(leaves(compare_ledgers(old, new, whole).rows))
    backward = dict(leaves(compare_ledgers(new, old, whole).rows))
    assert {path: (row.before, row.after) for path, row in forward.items()} == {
        path: (row.after, row.before) for path, row in backward.items()
    }


@pytest.mark.parametrize(
    "target", ["x86_64-linux-gnu", "x86_64-pc-windows-msvc", "arm64-apple-macos"]
)
def test_namespaces_and_families(tmp_path: Path, target: str) -> None:
    command = f"clang++ --target={target} -fno-rtti -fdata-sections -c"
    path = compiled(tmp_path, "a.o", command, TEMPLATES, ".cpp")
    assert rows_of(path, "namespace", "--only", "rodata")["audio"]["vm"] == pytest.approx(
        4600, abs=16
    )
    family = rows_of(path, "family", "--only", "rodata")["audio::Buffer<>::zeros"]
    assert (family["count"], family["vm"]) == (3, pytest.approx(600, abs=16))


def test_destructor_variants_are_told_apart(tmp_path: Path) -> None:
    rows = rows_of(compiled(tmp_path, "a.o", "g++ -c", TEMPLATES, ".cpp"), "symbol")
    assert "video::Base::~Base() [deleting]" in rows


@pytest.mark.parametrize(
    ("name", "namespace", "family"),
    [
        ("main", "[global namespace]", None),
        ("f(std::vector<int>)", "[global namespace]", None),
        ("std::map<int, a::b> n::make<int>(int) const", "n", "n::make<>"),
        ("bool n::operator< <int>(n::Box<int> const&)", "n", "n::operator<<>"),
        ("n::Box<int>::operator()(int)", "n", "n::Box<>::operator()"),
        ("n::Box<int>::operator char const*() const", "n", "n::Box<>::operator char const*"),
        ("operator new(unsigned long)", "[global namespace]", None),
        ("vtable for Shape<3>", "Shape", "vtable for Shape<>"),
        ("typeinfo for bool (*)(n::S)", "[global namespace]", None),
        ("decltype(auto) n::cast<int>(int)", "n", "n::cast<>"),
        ("int n::get<3>(int)@plt", "n", "n::get<>@plt"),
        ("guard variable for n::f()::x", "n", None),
        ("f(int)::table", "[global namespace]", None),
        (
            "(anonymous namespace)::run<2>(int) (.cold)",
            "(anonymous namespace)",
            "(anonymous namespace)::run<>",
        ),
        (
            "n::f<int>()::'lambda'(int)::operator()(int) const",
            "n",
            "n::f<>()::'lambda'()::operator()",
        ),
        ("public: class std::string __cdecl n::Box<int>::get(void)", "n", "n::Box<>::get"),
        ("const n::Box<int>::`vftable'", "n", "n::Box<>::`vftable'"),
        ("void (__cdecl *n::hooks[4])(int)", "n", None),
        (
            "<alloc::vec::Vec<u8> as core::ops::Drop>::drop",
            "alloc",
            "<alloc::vec::Vec<> as core::ops::Drop>::drop",
        ),
        ("core::ptr::drop_in_place<app::State>", "core", "core::ptr::drop_in_place<>"),
    ],
)
def test_taking_names_apart(name: str, namespace: str, family: str | None) -> None:
    assert (namespace_of(name), family_of(name)) == (namespace, family or name)


def test_filters_in_any_letter_case_and_csv_that_adds_up(tmp_path: Path) -> None:
    path = compiled(tmp_path, "a.out", "gcc")
    assert list(rows_of(path, "Symbol", "--only", "DATA, bss", "--match", "^[wz]")) == [
        "zeroed",
        "written",
    ]
    text = binheft("size", path, "--by", "class,symbol", "--top", "2", "--format", "csv").stdout
    assert sum(int(row["file"]) for row in csv.DictReader(io.StringIO(text))) == path.stat().st_size


def changes(before: Path, after: Path, *flags: str) -> dict[str, tuple[str, int]]:
    rows = binheft_json("compare", before, after, "--top", "0", *flags)["rows"]
    return {
        row["name"]: (row["status"], row["delta"]["vm"])
        for row in rows
        if row["name"] != "[padding]"
    }


def test_added_removed_and_changed_rows_largest_first(tmp_path: Path) -> None:
    before = compiled(
        tmp_path, "a.o", "gcc -c", "const char same[64]={1}, gone[256]={1}, grows[128]={1};"
    )
    after = compiled(
        tmp_path, "b.o", "gcc -c", "const char same[64]={1}, come[512]={1}, grows[192]={1};"
    )
    assert list(changes(before, after, "--by", "symbol", "--only", "rodata").items()) == [
        ("come", ("added", 512)),
        ("gone", ("removed", -256)),
        ("grows", ("changed", 64)),
    ]
    totals = binheft_json("compare", before, after)["totals"]
    assert totals["rodata"] == {"before": 448, "after": 768, "delta": 320}
    assert binheft("compare", before, before).stdout.startswith("No change")


def test_files_may_stand_between_flags(tmp_path: Path) -> None:
    before, after = (compiled(tmp_path, f"{n}.o", "gcc -c", f"char t[{n}];") for n in (10, 30))
    totals = binheft_json("compare", before, "--by", "symbol", after)["totals"]
    assert totals["bss"]["delta"] == 20


def with_two_statics(folder: Path, one: int, two: int) -> Path:
    unit = "static const int table[%d] = {1}; int get_%s(int i) { return table[i]; }"
    compiled(folder, "one.o", "gcc -g -fPIC -c", unit % (one, "one"))
    return compiled(folder, "two.so", "gcc -g -shared -fPIC one.o", unit % (two, "two"))


def test_equal_static_names_stay_apart_across_checkouts(tmp_path: Path) -> None:
    before, after = (
        with_two_statics(tmp_path / "x", 96, 200),
        with_two_statics(tmp_path / "y", 160, 136),
    )
    assert data_sizes(before).items() >= {"table (one.c)": 384, "table (two.c)": 800}.items()
    assert changes(before, after, "--by", "symbol", "--only", "rodata") == {
        "table (one.c)": ("changed", 256),
        "table (two.c)": ("changed", -256),
    }
    assert changes(before, after, "--by", "unit", "--only", "rodata") == {
        f"{tmp_path}/y/one.c": ("changed", 256),
        f"{tmp_path}/y/two.c": ("changed", -256),
    }


def test_compiler_suffixes_are_not_churn(tmp_path: Path) -> None:
    def build(name: str, symbols: list[str]) -> Path:
        source = "".join(f'"{s}": .fill 8\n.size "{s}", 8\n' for s in symbols)
        return compiled(tmp_path, name, "as", source, ".s")

    before = build(
        "a.o", ["f.constprop.0", "count.12", "_Z1gv.llvm.123", "h", "?x@?A0x1234abcd@@3HA", "v.one"]
    )
    after = build(
        "b.o",
        [
            "f.isra.0.part.1",
            "count.7",
            "_Z1gv.llvm.98",
            "h.lto_priv.0",
            "?x@?A0xfe12@@3HA",
            "v.two",
        ],
    )
    assert changes(before, after, "--by", "symbol", "--only", "code") == {
        "v.one": ("removed", -8),
        "v.two": ("added", 8),
    }


def test_static_and_a_newer_libcxx_are_not_churn(tmp_path: Path) -> None:
    source = """
    namespace a { namespace a_longer_name { [[gnu::used]] %s int f() { return 1; } } }
    [[gnu::used]] %s int g() { return 2; }
    [[gnu::abi_tag("%s")]] int h() { return 3; }
    """
    before = compiled(tmp_path, "a.o", "g++ -c", source % ("", "static", "v160006"), ".cpp")
    after = compiled(tmp_path, "b.o", "g++ -c", source % ("static", "", "ne190102"), ".cpp")
    assert not set(run("nm", "-j", before).split()) & set(run("nm", "-j", after).split())
    assert changes(before, after, "--by", "symbol", "--only", "code") == {}


@pytest.mark.parametrize("flags", [[], ["-Csymbol-mangling-version=v0"]])
def test_rust_rebuilt_is_not_churn(tmp_path: Path, flags: list[str]) -> None:
    (tmp_path / "app.rs").write_text(
        "pub static TABLE: [u8; 777] = [1; 777];"
        "#[inline(never)] fn twice<T: Copy>(x: T) -> (T, T) { (x, x) }"
        "pub fn run(i: u8) -> u64 { twice(i).0 as u64 + twice(i as u64).1 }"
    )
    for name in "ab":
        command = ["rustc", "--crate-type=lib", "--emit=obj", f"-Cmetadata={name}", *flags]
        run(*command, "app.rs", "-o", f"{name}.o", cwd=tmp_path)
    before, after = tmp_path / "a.o", tmp_path / "b.o"
    assert run("nm", "-j", before) != run("nm", "-j", after)
    assert data_sizes(before)["app::TABLE"] == 777
    assert changes(before, after, "--by", "symbol", "--only", "code,rodata") == {}


def test_a_fat_file_against_a_thin_one_compares_the_shared_slice(tmp_path: Path) -> None:
    thin = [
        compiled(tmp_path, f"{a}.o", f"clang --target={a}-apple-macos -c")
        for a in ("arm64", "x86_64")
    ]
    run("llvm-lipo-19", "-create", *thin, "-output", tmp_path / "fat.o")
    document = binheft_json("compare", tmp_path / "fat.o", thin[0])
    assert (document["rows"], document["totals"]["file"]["before"]) == ([], thin[0].stat().st_size)
    assert "Only arm64" in document["notes"][0]


def test_a_lone_binary_is_one_row_of_the_binary_view(tmp_path: Path) -> None:
    before, after = (compiled(tmp_path, f"{n}.o", "gcc -c", f"char t[{n}];") for n in (10, 30))
    assert list(rows_of(after, "binary")) == [str(after)]
    assert changes(before, after, "--by", "binary", "--only", "bss") == {
        str(after): ("changed", 20)
    }


def test_padding_with_no_file_bytes_is_not_the_largest_change(tmp_path: Path) -> None:
    source = (
        ".bss\nfirst: .zero %d\n.size first, . - first\n.balign %d\nlast: .zero 8\n.size last, 8\n"
    )
    before, after = (
        read_ledger(compiled(tmp_path, name, "as", source % sizes, ".s"))
        for name, sizes in (("a.o", (8, 16)), ("b.o", (24, 4096)))
    )
    query = Query(("symbol",), ("bss",))
    comparison = compare_ledgers(before, after, query)
    assert [(row.name, row.delta.vm) for row in comparison.rows] == [
        ("first", 16),
        ("[padding]", 4064),
    ]
    assert comparison.largest.name == "first"
    assert compare_ledgers(before, after, replace(query, match="padding")).largest is None
