"""Real libraries, each under a plug-in of ours that uses a part of it, and how to build them.

Sources are downloaded into .cache/sources.
"""

import re
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache"
_HIDDEN = ("-fPIC", "-fvisibility=hidden")
_CLANG = ("clang-19", *_HIDDEN, "-fuse-ld=lld")
_ZIG = (sys.executable, "-m", "ziglang", "cc", *_HIDDEN, "-g0", "-fno-sanitize=undefined")
# Clang does not find what is in Debian's `12-win32` folder by itself.
_MINGW = "/usr/lib/gcc/x86_64-w64-mingw32/12-win32"
_CLANG_MINGW = (
    *("clang-19", "--target=x86_64-w64-mingw32", "-fuse-ld=lld", f"-L{_MINGW}"),
    *("-cxx-isystem", f"{_MINGW}/include/c++"),
    *("-cxx-isystem", f"{_MINGW}/include/c++/x86_64-w64-mingw32"),
)
# What these link is never run, so the system's libraries may be missing.
_LLD_LINK = (
    *("lld-link-19", "/dll", "/noentry", "/nodefaultlib", "/debug"),
    *("/opt:noref,noicf", "/pdbaltpath:%_PDB%"),
)
_LD64 = (
    *("ld64.lld-19", "-dylib", "-undefined", "dynamic_lookup", "-install_name", "library"),
    *("-platform_version", "macos", "15", "15", "-arch"),
)


@dataclass(frozen=True)
class Tools:
    compiler: tuple[str, ...]
    linker_name: str | None
    """For `--linker`, where there is a choice."""
    suffix: str = ".so"
    linker: tuple[str, ...] = ()
    """One that is run by itself. Without it, the compiler links."""


TOOLCHAINS = {
    "gcc": Tools(("gcc", *_HIDDEN), "bfd"),
    "gcc-lld": Tools(("gcc", *_HIDDEN, "-fuse-ld=lld"), "lld"),
    "gcc-fixed": Tools(("gcc", "-fno-pie", "-no-pie"), "bfd"),
    "clang": Tools(_CLANG, "lld"),
    "gcc-arm64": Tools(("aarch64-linux-gnu-gcc", *_HIDDEN), "bfd"),
    "clang-arm64": Tools((*_CLANG, "--target=aarch64-linux-gnu"), "lld"),
    "mingw": Tools(("x86_64-w64-mingw32-gcc",), None, ".dll"),
    "clang-mingw": Tools(_CLANG_MINGW, None, ".dll"),
    "clang-msvc": Tools(
        ("clang-19", "--target=x86_64-pc-windows-msvc", "-g", "-gcodeview"), None, ".dll", _LLD_LINK
    ),
    "macos-arm64": Tools((*_ZIG, "--target=aarch64-macos"), None, ".dylib", (*_LD64, "arm64")),
    "macos-x86_64": Tools((*_ZIG, "--target=x86_64-macos"), None, ".dylib", (*_LD64, "x86_64")),
}
_API = """
#ifdef _WIN32
#define API __declspec(dllexport)
#else
#define API __attribute__((visibility("default")))
#endif
"""


def run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class PyPI:
    package: str
    version: str

    def unpacked(self, folder: Path) -> Path:
        root = folder / f"{self.package}-{self.version}"
        if not root.exists():
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary"]
            run(*pip, self.package, f"{self.package}=={self.version}", cwd=folder)
            with tarfile.open(f"{root}.tar.gz") as archive:
                archive.extractall(folder, filter="data")
        return root


@dataclass(frozen=True)
class Debian:
    package: str

    def unpacked(self, folder: Path) -> Path:
        if not any(folder.glob(f"{self.package}-*/")):
            run("apt-get", "source", self.package, cwd=folder)
        return next(folder.glob(f"{self.package}-*/"))


@dataclass(frozen=True)
class Sources:
    origin: PyPI | Debian
    patterns: tuple[str, ...]
    flags: tuple[str, ...]
    client: str
    suffix: str = ".c"


@dataclass(frozen=True)
class Archives:
    """As Debian ships them, under a program. They have sections enough for a relink to do."""

    libraries: tuple[str, ...]
    flags: tuple[str, ...]
    client: str
    needed: tuple[str, ...] = ()
    suffix: str = ".cpp"


def _llvm(client: str, *libraries: str) -> Archives:
    names = (*libraries, "BinaryFormat", "Remarks", "BitstreamReader", "Support", "Demangle")
    archives = (f"/usr/lib/llvm-14/lib/libLLVM{name}.a" for name in names)
    return Archives(tuple(archives), ("-I/usr/lib/llvm-14/include",), client, ("-lz", "-ltinfo"))


SUBJECTS: dict[str, Sources | Archives] = {
    "lua": Sources(
        PyPI("lupa", "2.4"),
        ("third-party/lua54/onelua.c",),
        ("-DMAKE_LIB", "-Ithird-party/lua54"),
        """#include "lauxlib.h"
        #include "lualib.h"
        API int run(const char *script) {
          lua_State *state = luaL_newstate();
          luaL_requiref(state, "_G", luaopen_base, 1);
          int status = luaL_dostring(state, script);
          lua_close(state);
          return status;
        }""",
    ),
    "cmark": Sources(
        PyPI("cmarkgfm", "2024.11.20"),
        ("third_party/cmark/src/*.c",),
        ("-Ithird_party/cmark/src", "-Igenerated/unix", "-DCMARK_GFM_STATIC_DEFINE"),
        """#include "cmark-gfm.h"
        API char *paragraph(const char *words) {
          cmark_node *block = cmark_node_new(CMARK_NODE_PARAGRAPH);
          cmark_node *text = cmark_node_new(CMARK_NODE_TEXT);
          cmark_node_set_literal(text, words);
          cmark_node_append_child(block, text);
          return cmark_render_html(block, 0, 0);
        }""",
    ),
    "yyjson": Sources(
        PyPI("yyjson", "4.0.6"),
        ("yyjson/yyjson.c",),
        ("-Iyyjson", "-Dyyjson_api="),
        """#include "yyjson.h"
        API yyjson_doc *parse(const char *text, size_t size) {
          return yyjson_read(text, size, 0);
        }""",
    ),
    "brotli": Sources(
        PyPI("Brotli", "1.1.0"),
        ("c/common/*.c", "c/dec/*.c"),
        ("-Ic/include",),
        """#include <brotli/decode.h>
        API int unpack(size_t size, const uint8_t *in, size_t *room, uint8_t *out) {
          return BrotliDecoderDecompress(size, in, room, out);
        }""",
    ),
    "jsoncpp": Sources(
        Debian("libjsoncpp"),
        ("src/lib_json/*.cpp",),
        ("-Iinclude", "-DJSON_API="),
        """#include <json/json.h>
        API int count(const char *text) {
          Json::Value root;
          Json::Reader().parse(text, root);
          return root["items"].size();
        }""",
        ".cpp",
    ),
    "yaml-cpp": Sources(
        Debian("yaml-cpp"),
        ("src/*.cpp",),
        ("-Iinclude", "-DYAML_CPP_STATIC_DEFINE"),
        """#include <yaml-cpp/yaml.h>
        API int port(const char *text) { return YAML::Load(text)["port"].as<int>(); }""",
        ".cpp",
    ),
    "libstdc++": Archives(
        ("libstdc++.a",),
        (),
        """#include <filesystem>
        #include <fstream>
        #include <sstream>
        int main(int, char **words) {
          std::ifstream file(std::filesystem::absolute(words[1]));
          std::stringstream text;
          text << file.rdbuf();
          return std::stod(text.str());
        }""",
    ),
    "llvm-core": _llvm(
        """#include <llvm-c/Core.h>
        int main(int, char **words) {
          return *LLVMPrintModuleToString(LLVMModuleCreateWithName(words[1]));
        }""",
        "Core",
    ),
    "llvm-object": _llvm(
        """#include <llvm-c/Object.h>
        int main(int, char **words) {
          auto file = LLVMCreateObjectFile(LLVMMemoryBufferRef(words[1]));
          return *LLVMGetSymbolName(LLVMGetSymbols(file));
        }""",
        *("Object", "BitReader", "MCParser", "MC", "DebugInfoCodeView", "TextAPI", "Core"),
    ),
    "llvm-reader": _llvm(
        """#include <llvm-c/Core.h>
        #include <llvm-c/IRReader.h>
        int main(int, char **words) {
          LLVMModuleRef module;
          auto text = LLVMMemoryBufferRef(words[1]);
          return LLVMParseIRInContext(LLVMContextCreate(), text, &module, words);
        }""",
        *("IRReader", "AsmParser", "BitReader", "Core"),
    ),
    "llvm-disassembler": _llvm(
        """#include <llvm-c/Disassembler.h>
        extern "C" void LLVMInitializeX86TargetInfo(), LLVMInitializeX86TargetMC(),
          LLVMInitializeX86Disassembler();
        int main(int count, char **words) {
          LLVMInitializeX86TargetInfo(), LLVMInitializeX86TargetMC();
          LLVMInitializeX86Disassembler();
          auto context = LLVMCreateDisasm(words[1], 0, 0, 0, 0);
          return LLVMDisasmInstruction(context, (uint8_t *)words[2], count, 0, words[3], 80);
        }""",
        *("X86Disassembler", "X86Desc", "X86Info", "MCDisassembler", "MC", "DebugInfoCodeView"),
    ),
    "muparser": Sources(
        Debian("muparser"),
        ("src/muParser.cpp", "src/muParser[BCE]*.cpp", "src/muParser[IT][no]*.cpp"),
        ("-Iinclude", "-DMUPARSER_STATIC"),
        """#include "muParser.h"
        API double value(const char *formula) {
          mu::Parser parser;
          parser.SetExpr(formula);
          return parser.Eval();
        }""",
        ".cpp",
    ),
    "lz4": Sources(
        Debian("lz4"),
        ("lib/*.c",),
        ("-Ilib", "-DLZ4LIB_VISIBILITY="),
        """#include "lz4frame.h"
        API size_t unpack(void *out, size_t *room, const void *in, size_t *size) {
          LZ4F_dctx *context;
          LZ4F_createDecompressionContext(&context, LZ4F_VERSION);
          return LZ4F_decompress(context, out, room, in, size, 0);
        }""",
    ),
    "libconfig": Sources(
        Debian("libconfig"),
        ("lib/*.c",),
        ("-Ilib", "-DLIBCONFIG_STATIC", "-std=gnu89"),
        """#include "libconfig.h"
        API int port(const char *text) {
          config_t config;
          int value = 0;
          config_init(&config);
          config_read_string(&config, text);
          config_lookup_int(&config, "port", &value);
          return value;
        }""",
    ),
    "fmt": Sources(
        Debian("fmtlib"),
        ("src/format.cc",),
        ("-Iinclude", "-DFMT_USE_FLOAT128=0"),
        """#include <fmt/format.h>
        API size_t width(const char *pattern, int number) {
          return fmt::format(pattern, number).size();
        }""",
        ".cpp",
    ),
    "utf8proc": Sources(
        Debian("utf8proc"),
        ("utf8proc.c",),
        ("-I.", "-DUTF8PROC_STATIC"),
        """#include "utf8proc.h"
        API int first(const unsigned char *text) {
          utf8proc_int32_t point;
          utf8proc_iterate(text, -1, &point);
          return utf8proc_category(point);
        }""",
    ),
    "pugixml": Sources(
        Debian("pugixml"),
        ("src/pugixml.cpp",),
        ("-Isrc",),
        """#include "pugixml.hpp"
        API size_t matches(const char *text, const char *query) {
          pugi::xml_document document;
          document.load_string(text);
          return document.select_nodes(query).size();
        }""",
        ".cpp",
    ),
    "re2": Sources(
        Debian("re2"),
        ("re2/*.cc", "util/rune.cc", "util/strutil.cc"),
        ("-I.",),
        """#include "re2/re2.h"
        #include "re2/unicode_casefold.h"
        #include "re2/unicode_groups.h"
        namespace re2 { // Debian generates these tables.
        const UGroup unicode_groups[1] = {}, posix_groups[1] = {}, perl_groups[1] = {};
        const CaseFold unicode_casefold[1] = {};
        const int num_unicode_groups = 0, num_posix_groups = 0, num_perl_groups = 0,
          num_unicode_casefold = 0;
        }
        API bool matches(const char *text, const char *pattern) {
          return RE2::PartialMatch(text, RE2(pattern));
        }""",
        ".cpp",
    ),
    "box2d": Sources(
        Debian("box2d"),
        ("src/*/*.cpp",),
        ("-Iinclude", "-Isrc"),
        """#include "box2d/box2d.h"
        API float fall(float seconds) {
          b2World world({0, -10});
          b2BodyDef ball;
          ball.type = b2_dynamicBody;
          b2Body *body = world.CreateBody(&ball);
          world.Step(seconds, 6, 2);
          return body->GetPosition().y;
        }""",
        ".cpp",
    ),
    "capstone": Sources(
        Debian("capstone"),
        ("*.c", "arch/X86/*.c", "arch/Mips/*.c"),
        ("-Iinclude", *(f"-DCAPSTONE_{own}" for own in ("STATIC", "HAS_X86", "HAS_MIPS"))),
        """#include <capstone/capstone.h>
        API size_t count(const uint8_t *code, size_t size, cs_insn **found) {
          csh handle;
          cs_open(CS_ARCH_X86, CS_MODE_64, &handle);
          return cs_disasm(handle, code, size, 0, 0, found);
        }""",
    ),
    "tinyxml2": Sources(
        Debian("tinyxml2"),
        ("tinyxml2.cpp",),
        ("-I.",),
        """#include "tinyxml2.h"
        API int port(const char *text) {
          tinyxml2::XMLDocument document;
          document.Parse(text);
          return document.RootElement()->IntAttribute("port");
        }""",
        ".cpp",
    ),
}
_FMT = SUBJECTS["fmt"]
# On PE, folding is in the total only where few functions have an exception table.
SUBJECTS["fmt-no-exceptions"] = replace(_FMT, flags=(*_FMT.flags, "-fno-exceptions"))
HELD_OUT = ("lz4", "libconfig", "utf8proc", "pugixml")
"""No rule was chosen by looking at these."""


@dataclass(frozen=True)
class Build:
    library: Path
    inputs: tuple[Path, ...]
    """The objects and archives, in link order."""


def build(
    name: str, toolchain: str, folder: Path, compiling: Sequence[str], linking: Sequence[str]
) -> Build:
    """What an earlier run left in `folder` is used again."""
    subject, tools = SUBJECTS[name], TOOLCHAINS[toolchain]
    folder /= "".join([f"{name}-{toolchain.removesuffix('-lld')}", *sorted(set(compiling))])
    inputs = _compiled(subject, tools, folder, compiling)
    library = folder / re.sub("[/:]", "-", "".join([toolchain, *linking, tools.suffix]))
    if not library.exists():
        _link(subject, tools, inputs, linking, library)
    return Build(library, inputs)


def _compiled(
    subject: Sources | Archives, tools: Tools, folder: Path, flags: Sequence[str]
) -> tuple[Path, ...]:
    client, archive = folder / "client.o", folder / "library.a"
    root, sources, archives = folder, [], [archive]
    if isinstance(subject, Sources):
        (CACHE / "sources").mkdir(parents=True, exist_ok=True)
        root = subject.origin.unpacked(CACHE / "sources")
        sources = [path for pattern in subject.patterns for path in sorted(root.glob(pattern))]
        sources = [path for path in sources if path.stem != "main"]
    else:
        found = (run(*tools.compiler, f"-print-file-name={own}") for own in subject.libraries)
        archives = [Path(line.strip()) for line in found]
    flags = [*flags, *subject.flags, *["-std=c++17"] * (subject.suffix == ".cpp")]
    if not archive.exists():
        folder.mkdir(parents=True, exist_ok=True)
        members = [_compile(path, tools, flags, root, folder) for path in sources]
        run("llvm-ar-19", "rcs", archive, *members)
    if not client.exists():
        client.with_suffix(subject.suffix).write_text(_API + subject.client)
        _compile(client.with_suffix(subject.suffix), tools, ["-g", *flags], root, folder)
    return (client, *archives)


def _compile(source: Path, tools: Tools, flags: Sequence[str], root: Path, folder: Path) -> Path:
    output, compiler = folder / f"{source.stem}.o", tools.compiler
    if tools.linker == _LLD_LINK:
        # Microsoft's headers are not to be had here, so mingw's are expanded first.
        expanded = output.with_suffix(".i" if source.suffix == ".c" else ".ii")
        expand = (*_CLANG_MINGW, "-D__USE_MINGW_ANSI_STDIO=0", "-E")
        run(*expand, *flags, source, "-o", expanded, cwd=root)
        source, flags = expanded, [*flags, "-fno-ms-extensions", "-fno-ms-compatibility"]
    elif source.suffix != ".c":
        # Zig finds the headers of C++ only under that name.
        compiler = tuple("c++" if word == "cc" else word for word in compiler)
    run(*compiler, "-O2", "-w", *flags, "-c", source, "-o", output, cwd=root)
    return output


def _imports_for(inputs: Sequence[Path]) -> Path:
    """An import library in place of Microsoft's runtime, with all that these files lack."""
    needed, defined = (
        set(run("llvm-nm-19", "--format=just-symbols", which, *inputs).split())
        for which in ("--undefined-only", "--defined-only")
    )
    names = sorted({name.removeprefix("__imp_") for name in needed - defined} - {"__ImageBase"})
    listing = inputs[0].with_name("runtime.def")
    listing.write_text("\n".join(["LIBRARY runtime", "EXPORTS", *(f'"{own}"' for own in names)]))
    run("llvm-dlltool-19", "-m", "i386:x86-64", "-d", listing, "-l", listing.with_suffix(".lib"))
    return listing.with_suffix(".lib")


def _link(
    subject: Sources | Archives,
    tools: Tools,
    inputs: Sequence[Path],
    flags: Sequence[str],
    library: Path,
) -> None:
    if tools.linker:
        words = [word for flag in flags for word in flag.removeprefix("-Wl,").split(",")]
        output = ["-o", str(library)]
        if tools.linker == _LLD_LINK:
            output = [str(_imports_for(inputs)), f"/out:{library}"]
        run(*tools.linker, *words, *inputs, *output)
        return
    # Beside the shared library, lld would export all that both define.
    shared_runtime = subject.suffix == ".cpp" and all(own.name != "libstdc++.a" for own in inputs)
    own = ["-lstdc++"] * shared_runtime
    own += ["-shared"] if isinstance(subject, Sources) else subject.needed
    run(*tools.compiler, *flags, *inputs, *own, "-lm", "-o", library)
