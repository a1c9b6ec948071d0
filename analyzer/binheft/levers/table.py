"""The levers. `savings` and the gate print them, and `shrink` applies them."""

from typing import TypeVar

from binheft.levers.lever import MACRO, RECIPE, SOURCE, Lever, Risk, Sign
from binheft.levers.toolchain import Compiler, Flags, Linker
from binheft.model.platforms import Format

Tool = TypeVar("Tool", Compiler, Linker)

EXPORTS_FILE, ORDER_FILE = "binheft-exports.txt", "binheft-order.txt"

_GCC, _CLANG, _RUSTC = (Compiler.GCC,), (Compiler.CLANG,), (Compiler.RUSTC,)
_MSVC, _CLANG_CL = (Compiler.MSVC,), (Compiler.CLANG_CL,)
_GNU, _CL = _GCC + _CLANG, _MSVC + _CLANG_CL
_BFD, _GOLD, _LLD, _MOLD = (Linker.BFD,), (Linker.GOLD,), (Linker.LLD,), (Linker.MOLD,)
_LD = _BFD + _GOLD + _LLD + _MOLD
_LINK, _LD64, _WASM = (
    (Linker.LINK, Linker.LLD_LINK),
    (Linker.LD64, Linker.LD64_LLD),
    (Linker.WASM_LD,),
)
_ELF, _UNIX = (Format.ELF,), (Format.ELF, Format.MACHO)


def _for(
    tools: tuple[Tool, ...], compile: str = "", link: str = "", cxx: str = "", profile: str = ""
) -> dict[Tool, Flags]:
    parts = (compile.split(), link.split(), cxx.split(), profile.split(", ") if profile else [])
    return dict.fromkeys(tools, Flags(*map(tuple, parts)))


# fmt: off
_FUNCTIONS_APART = _for(_GNU, "-ffunction-sections") | _for(_CL, "/Gy") | _for(_RUSTC)
_ALL_APART = _for(_GNU, "-ffunction-sections -fdata-sections") | _for(_CL, "/Gy /Gw") | _for(_RUSTC)

OPTIMIZE_SIZE = Lever(
    "optimize-size", "Optimise for size", Sign.CODE, 0.35,
    _for(_GNU, "-Os") | _for(_CL, "/O1") | _for(_RUSTC, profile='opt-level = "s"'),
    price="Code that is optimised for size may run slower.",
)
OPTIMIZE_SMALLEST = Lever(
    "optimize-smallest", "Optimise for size above all", Sign.CODE, 0.03,
    _for(_GNU, "-Oz") | _for(_CLANG_CL, "/clang:-Oz") | _for(_RUSTC, profile='opt-level = "z"'),
    price=OPTIMIZE_SIZE.price,
)
COLLECT = Lever(
    "collect", "Drop unreferenced code and data", Sign.CODE, 0.1,
    _ALL_APART,
    _for(_LD + _WASM, link="-Wl,--gc-sections") | _for(_LD64, link="-Wl,-dead_strip")
    | _for(_LINK, link="/OPT:REF /INCREMENTAL:NO"),
)
LTO = Lever(
    "lto", "Optimise at link time", Sign.CODE, 0.1,
    _for(_GNU, "-flto", "-flto") | _for(_CLANG_CL, "-flto") | _for(_MSVC, "/GL", "/LTCG")
    | _for(_RUSTC, profile="lto = true"),
    price="With LTO, linking takes longer.",
)
CODEGEN_UNITS = Lever(
    "codegen-units", "Compile each crate in one piece", Sign.CODE, 0.05,
    _for(_RUSTC, profile="codegen-units = 1"),
    price="Compiling takes longer.",
)
FOLD_SAFE = Lever(
    "fold-safe", "Fold identical functions whose address is not taken", Sign.CODE, 0.01,
    # GCC does not mark the functions whose address matters, so lld folds none; gold works it out.
    _FUNCTIONS_APART,
    _for(_GOLD + _LLD + _MOLD + (Linker.LD64_LLD,), link="-Wl,--icf=safe")
    | _for((Linker.LLD_LINK,), link="/OPT:SAFEICF"),
)
FOLD = Lever(
    "fold", "Fold all identical functions", Sign.CODE, 0.02,
    _FUNCTIONS_APART,
    _for(_GOLD + _LLD + _MOLD + (Linker.LD64_LLD,), link="-Wl,--icf=all")
    | _for(_LINK, link="/OPT:ICF"),
    risk=Risk.FUNCTION_ADDRESSES,
    price="Pointers to different functions may compare equal.",
)
MERGE_STRINGS = Lever(
    "merge-strings", "Share equal strings and their ends", Sign.READ_ONLY_DATA, 0.01,
    _for(_GNU + _RUSTC) | _for(_CL, "/GF"),
    _for(_GOLD + _LLD + _WASM, link="-Wl,-O2") | _for(_LINK),
)
MERGE_CONSTANTS = Lever(
    "merge-constants", "Share equal constants", Sign.READ_ONLY_DATA, 0.01,
    _for(_GNU, "-fmerge-all-constants") | _for(_CL, "/Gw", "/OPT:ICF"),
    risk=Risk.FUNCTION_ADDRESSES,
    price="Pointers to different constants may compare equal.",
)
HIDE_INLINES = Lever(
    "hide-inlines", "Do not export inline methods", Sign.INLINE_EXPORTS, 0.5,
    _for(_GNU, cxx="-fvisibility-inlines-hidden"),
    formats=_UNIX,
    risk=Risk.FUNCTION_ADDRESSES,
    price="An inline method has another address in each library.",
)
HIDE = Lever(
    "hide", "Export only what the source marks", Sign.EXPORTS, 0.3,
    _for(_GNU, "-fvisibility=hidden"),
    formats=_UNIX,
    risk=Risk.EXPORTS,
    price="Clients cannot link to what is not marked for export.",
)
VERSION_SCRIPT = Lever(
    "version-script", "Do not export what is no part of the API", Sign.EXPORTS, 0.3,
    _for(_GNU + _RUSTC),
    _for(_LD, link=f"-Wl,--version-script={RECIPE}{EXPORTS_FILE}")
    | _for(_LD64, link=f"-Wl,-unexported_symbols_list,{RECIPE}{EXPORTS_FILE}"),
    formats=(*_UNIX, Format.PE),
    risk=Risk.EXPORTS,
    price="Clients cannot link to its private classes, or its copies of std:: and other libraries.",
)
BIND_SYMBOLIC = Lever(
    "bind-symbolic", "Call its own functions directly", Sign.PLT, 0.5,
    linkers=_for(_LD, link="-Wl,-Bsymbolic-functions"),
    formats=_ELF,
    risk=Risk.INTERPOSITION,
    price="LD_PRELOAD and the program cannot replace its calls to its own functions.",
)
NO_INTERPOSITION = Lever(
    "no-interposition", "Optimise across its exported functions", Sign.EXPORTS, 0.1,
    _for(_GNU, "-fno-semantic-interposition"),
    formats=_ELF,
    risk=Risk.INTERPOSITION,
    price=BIND_SYMBOLIC.price,
)
NO_PLT = Lever(
    "no-plt", "Call other libraries without stubs", Sign.PLT, 0.3,
    _for(_GNU, "-fno-plt"),
    formats=_ELF,
    price="Every imported function is looked up at load.",
)
PACK_RELOCATIONS = Lever(
    "pack-relocations", "Pack relative relocations", Sign.RELOCATIONS, 0.8,
    linkers=_for(_BFD + _LLD + _MOLD, link="-Wl,-z,pack-relative-relocs"),
    formats=_ELF,
    risk=Risk.NEWER_LOADER,
    price="It loads only with glibc 2.36, musl 1.2.4, Android 11 or later.",
)
SEGMENT_PADDING = Lever(
    "segment-padding", "Let code and read-only data share pages", Sign.LAYOUT, 1.0,
    linkers=_for(_BFD + _MOLD, link="-Wl,-z,noseparate-code")
    | _for(_GOLD + _LLD, link="-Wl,--no-rosegment"),
    formats=_ELF,
    risk=Risk.HARDENING,
    price="Read-only data becomes executable.",
)
NO_RELRO = Lever(
    "no-relro", "Leave relocated data writable", Sign.LAYOUT, 0.5,
    linkers=_for(_LD, link="-Wl,-z,norelro"),
    formats=_ELF,
    risk=Risk.HARDENING,
    price="Tables of function pointers can be overwritten.",
)
NO_STACK_CHECKS = Lever(
    "no-stack-checks", "Leave out stack canaries", Sign.STACK_CHECKS, 0.02,
    _for(_GNU, "-fno-stack-protector") | _for(_CL, "/GS-"),
    risk=Risk.HARDENING,
    price="An overflow of a buffer on the stack goes unnoticed.",
)
FIXED_ADDRESS = Lever(
    "fixed-address", "Load the program at a fixed address", Sign.RELOCATIONS, 0.9,
    _for(_GNU, "-fno-pie", "-no-pie") | _for(_RUSTC, "-Crelocation-model=static"),
    formats=_ELF,
    risk=Risk.HARDENING,
    price="Its address is not randomised.",
)
SOURCE_PATHS = Lever(
    "source-paths", "Shorten source paths", Sign.SOURCE_PATHS, 0.6,
    _for(_GNU, f"-fmacro-prefix-map={SOURCE}/=") | _for(_MSVC, f"/d1trimfile:{SOURCE}")
    | _for(_CLANG_CL, f"/clang:-fmacro-prefix-map={SOURCE}/=")
    | _for(_RUSTC, f"--remap-path-prefix={SOURCE}="),
    risk=Risk.ASSERTS,
    price="__FILE__ and the messages of asserts have relative paths.",
)
NO_ASSERTS = Lever(
    "no-asserts", "Compile asserts out", Sign.ASSERTS, 0.05,
    _for(_GNU + _CL, "-DNDEBUG")
    | _for(_RUSTC, profile="debug-assertions = false, overflow-checks = false"),
    risk=Risk.ASSERTS,
    price="Asserts check nothing, also in tests that are built with these flags.",
)
NO_UNWIND_TABLES = Lever(
    "no-unwind-tables", "Leave out unwind tables", Sign.UNWIND_TABLES, 0.6,
    _for(_GNU, "-fno-asynchronous-unwind-tables -fno-unwind-tables")
    | _for(_RUSTC, "-Cforce-unwind-tables=no"),
    risk=Risk.UNWIND,
    price="Profilers and crash reports lose the stack, and no exception can pass through C.",
)
NO_RTTI = Lever(
    "no-rtti", "Leave out run-time type information", Sign.RTTI, 0.7,
    _for(_GNU, cxx="-fno-rtti") | _for(_CL, cxx="/GR-"),
    risk=Risk.RTTI,
    price="No dynamic_cast or typeid on its classes, in clients either.",
)
NO_EXCEPTIONS = Lever(
    "no-exceptions", "Leave out exception handling", Sign.EXCEPTIONS, 0.1,
    _for(_GNU, cxx="-fno-exceptions") | _for(_CL, cxx="/EHs-c- -D_HAS_EXCEPTIONS=0"),
    risk=Risk.EXCEPTIONS,
    price="It cannot throw or catch, and an exception that passes through runs no destructors.",
)
PANIC_ABORT = Lever(
    "panic-abort", "Abort on a panic", Sign.EXCEPTIONS, 0.1,
    _for(_RUSTC, profile='panic = "abort"'),
    risk=Risk.PANIC,
    price="A panic cannot be caught and runs no destructors. Cargo's unit tests do not see this.",
)
DOC_STRINGS = Lever(
    "doc-strings", "Compile doc strings out", Sign.READ_ONLY_DATA, 0.3,
    _for(_GNU + _CL, f"-D{MACRO}"),
    price="The program can then no longer show its doc strings.",
)
STRIP = Lever(
    "strip", "Leave out symbols and debug information", Sign.SYMBOL_TABLES, 1.0,
    linkers=_for(_LD + _WASM, link="-Wl,-s") | _for(_LD64, link="-Wl,-S,-x"),
    price="Debuggers and crash reports need a copy that has them.",
)
ORDER_FUNCTIONS = Lever(
    "order-functions", "Put the functions that ran side by side", Sign.CODE, 0.3,
    _FUNCTIONS_APART,
    _for(_LLD, link=f"-Wl,--symbol-ordering-file={RECIPE}{ORDER_FILE},--no-warn-symbol-ordering")
    | _for(_GOLD, link=f"-Wl,--section-ordering-file={RECIPE}{ORDER_FILE}")
    | _for(_LD64, link=f"-Wl,-order_file,{RECIPE}{ORDER_FILE}")
    | _for(_LINK, link=f"/ORDER:@{RECIPE}{ORDER_FILE}"),
    price="The order suits one workload, and goes stale as the code changes.",
)
OTHER_LINKER = Lever(
    "other-linker", "Use a linker that lays the file out tighter", Sign.LAYOUT, 1.0,
    price="The build needs the linker that -fuse-ld names.",
)
# fmt: on

LEVERS = {lever.name: lever for lever in list(globals().values()) if isinstance(lever, Lever)}
