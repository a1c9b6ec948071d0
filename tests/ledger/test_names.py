"""Symbols of each language are readable, and grouped by whoever wrote them."""

import re
import resource
from pathlib import Path

import pytest

from binheft.ledger.demangle import LONGEST_READABLE, display_name
from binheft.ledger.scopes import family_of_symbol, namespaces_of
from binheft.model.names import Names
from tests.planted import compiled, rows_of
from tests.tools import binheft_json, run

GLOBAL = "[global namespace]"


def namespaces(*symbols: str) -> list[str]:
    labels = namespaces_of(Names.of(symbols))
    return labels.names.take(labels.codes).texts()


def test_cpp_namespaces_are_those_of_the_source(tmp_path: Path) -> None:
    source = """
    namespace one { struct S { virtual int f() const &; }; int S::f() const & { return 1; }
      template <class T> decltype(auto) g(T x) { static T kept; return kept += x; }
      int h() { return g(1); } }
    namespace a_namespace_with_a_long_name { int x; }
    namespace std { int y; struct Z { int f(); }; int Z::f() { return 2; } }
    namespace { [[gnu::used]] int hidden; }
    [[gnu::used]] static int plain(one::S *) { return 3; }
    """
    rows = rows_of(compiled(tmp_path, "a.o", "g++ -c", source, ".cpp"), "namespace,symbol")
    found = {name: len(row["children"]) for name, row in rows.items() if name[0] != "["}
    # f, g, kept, h, and S's vtable, typeinfo and its name.
    expected = {"one": 7, "a_namespace_with_a_long_name": 1, "std": 2, "(anonymous namespace)": 1}
    assert found == expected
    assert [row["name"] for row in rows[GLOBAL]["children"]] == ["plain(one::S*)"]


@pytest.mark.parametrize("mangling", [[], ["-Csymbol-mangling-version=v0"]])
def test_rust_impls_go_to_the_crate_that_wrote_them(tmp_path: Path, mangling: list[str]) -> None:
    targets = ["u32", "Vec<T>", "&T", "[T]", "(T, u8)", "fn(T) -> String", "Box<dyn Fn(T) -> T>"]
    body = "#[inline(never)] fn weigh(&self) -> u32 { std::hint::black_box(%d) }"
    source = "pub trait Weigh { fn weigh(&self) -> u32; }" + "".join(
        f"impl{'<T>' * ('T' in target)} Weigh for {target} {{ {body % number} }}"
        for number, target in enumerate(targets)
    )
    source += """
    pub struct Own;
    impl std::fmt::Debug for Own {
        fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result { f.write_str("own") } }
    pub fn all(v: &Vec<u8>, f: fn(u8) -> String, b: &Box<dyn Fn(u8) -> u8>) -> u32 {
        1u32.weigh() + v.weigh() + Weigh::weigh(&v) + v[..].weigh() + (1u8, 1u8).weigh()
            + f.weigh() + b.weigh() }
    """
    command = " ".join(["rustc -O --crate-type=lib --emit=obj --crate-name=mine", *mangling])
    rows = rows_of(compiled(tmp_path, "a.o", command, source, ".rs"), "namespace,symbol")
    crates = [
        crate
        for crate, row in rows.items()
        for child in row["children"]
        if re.search("Weigh|Own", child["name"])
    ]
    assert crates == ["mine"] * (len(targets) + 1)


def test_objective_c_is_grouped_by_class(tmp_path: Path) -> None:
    source = """
    __attribute__((objc_root_class)) @interface Reader { int count; } @end
    @implementation Reader
    - (int)next { return ^{ return self->count; }(); }
    + (int)version { return 1; }
    @end
    @interface NSURL @end
    @implementation NSURL (Extra) - (int)depth { return 2; } @end
    """
    command = "clang --target=arm64-apple-macos -fblocks -w -c"
    path = compiled(tmp_path, "a.o", command, source, ".m")
    symbols = [name.removeprefix("_") for name in run("llvm-nm", "-jU", path).splitlines()]
    expected = {name: own for own in ("Reader", "NSURL") for name in symbols if own in name}
    assert len(expected) > 10
    assert dict(zip(expected, namespaces(*expected), strict=True)) == expected


@pytest.mark.parametrize(
    ("symbol", "readable", "module"),
    [
        ("$s4Shop4CartV5totalSiyF", "Shop.Cart.total() -> Swift.Int", "Shop"),
        ("$s4Shop4CartVMa", "type metadata accessor for Shop.Cart", "Shop"),
        ("$sSS4ShopE4slugSSyF", "(extension in Shop):Swift.String.slug() -> Swift.String", "Shop"),
        (
            "$s4Data3RowV4Shop6PricedADMc",
            "protocol conformance descriptor for Data.Row : Shop.Priced in Shop",
            "Shop",
        ),
        ("$ss6MirrorVMa@stub", "type metadata accessor for Swift.Mirror@stub", "Swift"),
        ("-[_TtC4Shop8CartView init]", "-[_TtC4Shop8CartView init]", "Shop"),
        ("$stateUnwindMap$main", "$stateUnwindMap$main", GLOBAL),
    ],
)
def test_swift(symbol: str, readable: str, module: str) -> None:
    assert (display_name(symbol.encode()), namespaces(symbol)) == (readable, [module])


def test_swift_specialisations_are_one_family() -> None:
    symbols = (b"$s4Shop4showyyxlFSi_Tg5", b"$s4Shop4showyyxlFSS_Tg5")
    assert len(set(map(display_name, symbols))) == 2
    assert set(map(family_of_symbol, symbols)) == {"Shop.show<A>(A) -> ()"}


def test_go_is_grouped_by_package_and_c_is_not_taken_for_it() -> None:
    packages = {
        "runtime.main": "runtime",
        "runtime.(*mheap).alloc.func1": "runtime",
        "runtime.gcenable": "runtime",
        "example.org/shop/cart.(*Cart).Add": "example.org/shop/cart",
        "example.org/yaml%2ev3.Load": "example.org/yaml.v3",
        "slices.Sort[go.shape.[]example.org/shop.Item]": "slices",
        "type:.eq.[2]net/http.Header": "net/http",
        "x_cgo_init": GLOBAL,
    }
    assert namespaces(*packages) == list(packages.values())
    assert namespaces("main.counter", "parse.table") == [GLOBAL, GLOBAL]


def doubling_cpp(depth: int) -> str:
    types = "".join(f"using T{n + 1} = P<T{n}, T{n}>;" for n in range(depth))
    return f"template <class, class> struct P {{}}; using T0 = int; {types} void f(T{depth} *) {{}}"


def doubling_rust(depth: int) -> str:
    types = "".join(f"type T{n + 1} = (T{n}, T{n});" for n in range(depth))
    generic = "#[inline(never)] fn f<T>() { std::hint::black_box(1); }"
    return f"type T0 = (); {types} {generic} pub fn g() {{ f::<T{depth}>() }}"


@pytest.mark.parametrize(
    ("command", "source", "suffix"),
    [
        ("g++ -c", doubling_cpp(28), ".cpp"),
        (
            "rustc --crate-type=lib --emit=obj -Csymbol-mangling-version=v0",
            doubling_rust(15),
            ".rs",
        ),
    ],
    ids=["c++", "rust"],
)
def test_a_name_that_would_be_huge_stays_mangled(
    tmp_path: Path, command: str, source: str, suffix: str
) -> None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    path = compiled(tmp_path, "a.o", command, source, suffix)
    rows = binheft_json("size", path, "--by", "family,symbol", preexec_fn=limit)["rows"]
    longest = max(run("nm", "-j", path).split(), key=len)
    assert longest in [child["name"] for row in rows for child in row["children"]]


def doubling_msvc(depth: int) -> str:
    return "?f@@YAXPEA" + "U?$P@" * depth + "HH@@" + "U1@@@" * (depth - 1) + "@Z"


def doubling_v0(depth: int) -> str:
    """Each tuple holds the next, and then a reference to where that starts."""
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
    start = "INvC1a1f"
    closers = "".join(f"B{digits[len(start) + n]}_E" for n in reversed(range(depth)))
    return f"_R{start}{'T' * depth}TE{closers}E"


def doubling_swift(depth: int) -> str:
    def reference(index: int) -> str:
        return f"A{chr(65 + index)}" if index < 26 else f"A{index - 27 if index > 26 else ''}_"

    closers = "".join(f"{reference(3 + n)}G" for n in range(depth - 1))
    return f"$s1m1PVy{'ACy' * (depth - 1)}S2iG{closers}Ma"


@pytest.mark.parametrize("doubling", [doubling_msvc, doubling_v0, doubling_swift])
def test_each_mangling_is_bounded(doubling) -> None:
    short, longer, huge = (display_name(doubling(depth).encode()) for depth in (6, 7, 45))
    assert 1.7 * len(short) < len(longer) < LONGEST_READABLE
    assert huge == doubling(45)


def test_many_references_that_stay_short_are_demangled(tmp_path: Path) -> None:
    types = [f"n::S{number}" for number in range(60)]
    declared = "".join(f"struct {name[3:]};" for name in types)
    source = (
        f"namespace n {{ {declared} }} void f({', '.join(f'{t} *, {t} &' for t in types)}) {{}}"
    )
    path = compiled(tmp_path, "a.o", "g++ -c", source, ".cpp")
    assert run("llvm-nm", "-jC", path).strip() in rows_of(path, "symbol")


def _nested(opening: str, closing: str) -> str:
    return f"_Z1fIJ{'i' * 900}EEv{opening * 5}i{closing * 5}"


MULTIPLYING = {
    "the first parts": f"_Z1f2500{'a' * 2500}PFv{'S_' * 1200}EPFv{'S0_' * 1000}E",
    "leading zeros": "_Z1f1a1b" + "".join(f"Fv{f'S0{n}_' * 40}E" for n in range(9)),
    "packs": _nested("Dp1PIT_", "E"),
    "packs, closed late": _nested("Dp1PI", "T_E"),
    "msvc parameters": "?f@@YAXPEAH" + "".join(f"P6AX{str(n) * 60}@Z" for n in range(8)) + "@Z",
    "swift repeats": "$s1m1PVyACyACySiGA2000DGA2000EGMa",
}


@pytest.mark.parametrize("name", MULTIPLYING.values(), ids=MULTIPLYING)
def test_a_name_that_multiplies_without_doubling_is_bounded(tmp_path: Path, name: str) -> None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))

    path = compiled(tmp_path, "a.o", "gcc -c", f'.globl "{name}"\n"{name}": .byte 0\n', ".s")
    rows = binheft_json("size", path, "--by", "symbol", preexec_fn=limit)["rows"]
    assert name in [row["name"] for row in rows]
