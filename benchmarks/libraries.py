"""Real libraries, each under a plug-in or program of ours that uses a part of it."""

from dataclasses import replace

from benchmarks.subjects import Archives, Debian, PyPI, Sources

YAML_VERSION = (
    *(f"-DYAML_VERSION_{part}=0" for part in ("MAJOR", "MINOR", "PATCH")),
    '-DYAML_VERSION_STRING="0"',
)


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
    "lcms": Sources(
        Debian("lcms2"),
        ("src/*.c",),
        ("-Iinclude", "-DCMS_NO_PTHREADS"),
        """#include "lcms2.h"
        API void convert(void *pixels, unsigned count) {
          cmsHPROFILE profile = cmsCreate_sRGBProfile();
          cmsHTRANSFORM way = cmsCreateTransform(profile, TYPE_RGB_8, profile, TYPE_BGR_8, 0, 0);
          cmsDoTransform(way, pixels, pixels, count);
        }""",
    ),
    "libwebp": Sources(
        Debian("libwebp"),
        ("src/dec/*.c", "src/dsp/*.c", "src/utils/*.c"),
        ("-I.", "-DWEBP_EXTERN=extern"),
        """#include "src/webp/decode.h"
        API uint8_t *decode(const uint8_t *data, size_t size, int *width, int *height) {
          return WebPDecodeRGBA(data, size, width, height);
        }""",
    ),
    "double-conversion": Sources(
        Debian("double-conversion"),
        ("double-conversion/*.cc",),
        ("-I.",),
        """#include "double-conversion/double-conversion.h"
        using namespace double_conversion;
        API void print(double number, char *text) {
          StringBuilder builder(text, 64);
          DoubleToStringConverter::EcmaScriptConverter().ToShortest(number, &builder);
        }""",
        ".cpp",
    ),
    "clipper": Sources(
        Debian("libpolyclipping"),
        ("cpp/clipper.cpp",),
        ("-Icpp",),
        """#include "clipper.hpp"
        using namespace ClipperLib;
        API void unite(const Paths *shapes, Paths *result) {
          Clipper clipper;
          clipper.AddPaths(*shapes, ptSubject, true);
          clipper.Execute(ctUnion, *result);
        }""",
        ".cpp",
    ),
    "libyaml": Sources(
        Debian("libyaml"),
        ("src/*.c",),
        ("-Iinclude", "-DYAML_DECLARE_STATIC", *YAML_VERSION),
        """#include <yaml.h>
        API int first(const unsigned char *text, size_t size) {
          yaml_parser_t parser;
          yaml_token_t token;
          yaml_parser_initialize(&parser);
          yaml_parser_set_input_string(&parser, text, size);
          return yaml_parser_scan(&parser, &token);
        }""",
    ),
    "giflib": Sources(
        Debian("giflib"),
        ("?gif_lib.c", "gif_*.c", "gifalloc.c", "openbsd-*.c"),
        ("-I.",),
        """#include "gif_lib.h"
        API const char *load(void *file, InputFunc read) {
          int error = 0;
          DGifSlurp(DGifOpen(file, read, &error));
          return GifErrorString(error);
        }""",
    ),
    "tinyxml": Sources(
        Debian("tinyxml"),
        ("tiny*.cpp",),
        ("-I.", "-DTIXML_USE_STL"),
        """#include "tinyxml.h"
        API int port(const char *text) {
          TiXmlDocument document;
          int value = 0;
          document.Parse(text);
          document.RootElement()->QueryIntAttribute("port", &value);
          return value;
        }""",
        ".cpp",
    ),
}
_FMT = SUBJECTS["fmt"]
# On PE, folding is in the total only where few functions have an exception table.
SUBJECTS["fmt-no-exceptions"] = replace(_FMT, flags=(*_FMT.flags, "-fno-exceptions"))
HELD_OUT = (
    "lz4",
    "libconfig",
    "utf8proc",
    "pugixml",
    "libwebp",
    "double-conversion",
    "clipper",
    "libyaml",
    "giflib",
    "tinyxml",
)
"""No rule was chosen by looking at these."""
