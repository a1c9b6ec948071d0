"""Commits of one change each to real projects, and what a reviewer would blame for each."""

import re
from dataclasses import dataclass, field

from benchmarks.libraries import YAML_VERSION
from benchmarks.subjects import Debian, PyPI

Files = dict[str, str]

_LOG = (
    "{ extern int trace_level; if (trace_level > 2) "
    'fprintf(stderr, "%s:%d: level %d\\n", __func__, __LINE__, trace_level); }'
)
_LOOKUP = "{{ extern int trace_level; trace_level += {}[trace_level & 4095]; }}".format
_STATEMENTS = {
    "sort": (
        "<algorithm> <string> <vector>",
        "{ extern std::vector<std::string> seen; std::stable_sort(seen.begin(), seen.end()); }",
    ),
    "map": (
        "<map> <set> <string>",
        '{ static std::map<std::string, std::set<long>> seen; seen["calls"].insert(seen.size()); }',
    ),
    "random": (
        "<random>",
        "{ static std::mt19937_64 engine; static volatile double sample; "
        "sample = std::gamma_distribution<double>(2, 3)(engine); }",
    ),
    "z": (
        "<zlib.h>",
        "{ static Bytef in[64], out[128]; uLongf size = sizeof out; "
        "compress2(out, &size, in, 64, 9); }",
    ),
    "zstd": ("<zstd.h>", "{ static char in[64], out[128]; ZSTD_decompress(out, 128, in, 64); }"),
    "expat": ("<expat.h>", '{ XML_Parse(XML_ParserCreate(0), "<a/>", 4, 1); }'),
}


@dataclass(frozen=True)
class Edit:
    kind: str
    culprit: str
    """The function, table or flag."""
    file: str = ""
    function: str = ""
    statement: str = ""
    """Goes at the start of the function."""
    preamble: str = ""
    """Goes at the start of the file."""
    renamed: str = ""
    """The name that `culprit` had."""
    flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    patch: str = ""
    """A real commit, among Debian's patches. The build before is the one without it."""

    def applied(self, files: Files) -> Files:
        if self.renamed:
            word = re.compile(rf"\b{self.renamed}\b")
            return {name: word.sub(self.culprit, text) for name, text in files.items()}
        if not self.function:
            return files
        definition = rf"\b{re.escape(self.function)}\)?\s*\([^;{{}}()]*\)(?:\s|const)*\{{"
        text, count = re.subn(
            definition, lambda m: m[0] + self.statement, files[self.file], count=1
        )
        if not count:
            raise RuntimeError(f"{self.file} does not define {self.function}")
        return files | {self.file: f"{self.preamble}\n{text}"}


def _includes(headers: str) -> str:
    return "".join(f"#include {header}\n" for header in headers.split())


def table(file: str, function: str) -> Edit:
    values = ", ".join(str(index * index % 65521) for index in range(4096))
    preamble = f"static const unsigned short kWeights[4096] = {{{values}}};"
    return Edit("table", "kWeights", file, function, _LOOKUP("kWeights"), preamble)


def helper(file: str, function: str) -> Edit:
    name = function.rpartition("::")[2]
    return Edit("inlined helper", name, file, function, _LOG, _includes("<stdio.h>"))


def template(file: str, function: str, which: str) -> Edit:
    headers, statement = _STATEMENTS[which]
    return Edit("template call", function, file, function, statement, _includes(headers))


def dependency(file: str, function: str, library: str) -> Edit:
    headers, statement = _STATEMENTS[library]
    linked = (f"-l:lib{library}.a", "-Wl,--exclude-libs,ALL")
    return Edit(
        "dependency", function, file, function, statement, _includes(headers), libraries=linked
    )


def patch(name: str, file: str, function: str) -> Edit:
    return Edit("real patch", function, file, patch=name)


def rename(old: str, new: str) -> Edit:
    return Edit("rename", new, renamed=old)


def flag(word: str) -> Edit:
    return Edit("flag", word, flags=(word,))


@dataclass(frozen=True)
class Project:
    name: str
    origin: Debian | PyPI
    folder: str
    units: str
    """A regular expression for the files to compile, within `folder`."""
    compiler: tuple[str, ...]
    edits: list[Edit] = field(default_factory=list)
    includes: tuple[str, ...] = ()


_CMARK = PyPI("cmarkgfm", "2024.11.20")
_CLANG = ("clang-19", "-grecord-command-line")
_CLANGXX = ("clang++-19", _CLANG[1])
_PNG = ("gcc", "-include", "scripts/pnglibconf.h.prebuilt")
_EXPAT = ("gcc", "-DXML_POOR_ENTROPY")
_DE265 = ("g++", "-DHAVE_STDINT_H", "-DHAVE_ALLOCA_H")
_YAML_CPP = r"(emitterutils|ostream_wrapper|stream|binary|tag|directives)\.cpp"
_WEBP = r"(alpha|filter|syntax|iterator)_enc\.c"
_RAW = r"(raw2image|subtract_black|ext_preprocess)\.cpp"

TUNED_ON = (
    Project("cJSON", Debian("cjson"), ".", r"cJSON\w*\.c", ("gcc",), [
        table("cJSON.c", "cJSON_Minify"),
        helper("cJSON.c", "cJSON_New_Item"),
        dependency("cJSON_Utils.c", "cJSONUtils_GeneratePatches", "z"),
        rename("cJSON_Compare", "cJSON_AreEquivalentDocuments"),
        flag("-O3"),
        patch("0001-allocate-memory-for-the-temporary-buffer.patch", "cJSON.c", "parse_number"),
        patch("0002-Fix-heap-buffer-overflow.patch", "cJSON.c", "parse_object"),
        patch("CVE-2025-57052.patch", "cJSON_Utils.c", "decode_array_index_from_pointer"),
    ]),
    Project("TinyXML-2", Debian("tinyxml2"), ".", r"tinyxml2\.cpp", ("g++",), [
        helper("tinyxml2.h", "IsWhiteSpace"),
        helper("tinyxml2.h", "StringEqual"),
        template("tinyxml2.cpp", "XMLDocument::Clear", "sort"),
        template("tinyxml2.cpp", "XMLDocument::DeepCopy", "map"),
        flag("-fstack-protector-all"),
    ]),
    Project("bzip2", Debian("bzip2"), ".", r"(?!bzip2|dll|mk|spew|unz)\w+\.c", _CLANG, [
        helper("compress.c", "bsW"),
        dependency("bzlib.c", "BZ2_bzCompressEnd", "expat"),
    ]),
    Project("LibYAML", Debian("libyaml"), "src", r"\w+\.c", ("gcc", *YAML_VERSION), [
        table("reader.c", "yaml_parser_update_buffer"),
        helper("emitter.c", "yaml_emitter_increase_indent"),
        dependency("writer.c", "yaml_emitter_flush", "zstd"),
        rename("yaml_emitter_emit", "yaml_emitter_emit_next_pending_event"),
        flag("-funroll-loops"),
    ], ("include",)),
    Project("Lua", PyPI("lupa", "2.4"), "third-party/lua54", r"l(?!ua\.|tests)\w+\.c", ("gcc",), [
        table("lauxlib.c", "luaL_fileresult"),
        helper("lapi.c", "index2value"),
        helper("lcode.c", "tonumeral"),
        dependency("lauxlib.c", "luaL_loadbufferx", "z"),
        rename("luaL_traceback", "luaL_format_stack_traceback_message"),
        flag("-O3"),
    ]),
    Project("cmark", _CMARK, "third_party/cmark/src", r"(?!main)\w+\.c", _CLANG, [
        table("node.c", "cmark_node_can_contain_type"),
        helper("chunk.h", "cmark_chunk_free"),
        helper("inlines.c", "peek_char"),
        dependency("blocks.c", "cmark_parser_finish", "expat"),
        rename("cmark_node_replace", "cmark_node_replace_with_other_node"),
        flag("-fstack-protector-all"),
    ], ("generated/unix",)),
    Project("JsonCpp", Debian("libjsoncpp"), "src/lib_json", r"\w+\.cpp", ("g++",), [
        table("json_writer.cpp", "FastWriter::write"),
        helper("json_reader.cpp", "OurReader::getNextChar"),
        template("json_writer.cpp", "StyledWriter::write", "sort"),
        template("json_writer.cpp", "FastWriter::writeValue", "random"),
        template("json_value.cpp", "Value::clear", "map"),
    ], ("include",)),
    Project("pugixml", Debian("pugixml"), "src", r"pugixml\.cpp", _CLANGXX, [
        helper("pugixml.cpp", "strequal"),
        template("pugixml.cpp", "xml_document::reset", "sort"),
        template("pugixml.cpp", "xml_document::_create", "map"),
    ]),
    Project("libpng", Debian("libpng1.6"), ".", r"png(?!test)\w*\.c", _PNG, [
        patch("CVE-2025-64505.patch", "pngrtran.c", "png_set_quantize"),
        patch("CVE-2025-64506.patch", "pngwrite.c", "png_image_write_main"),
        patch("CVE-2025-64720.patch", "pngrtran.c", "png_init_read_transformations"),
        patch("CVE-2026-22695.patch", "pngread.c", "png_image_read_direct_scaled"),
        patch("CVE-2026-25646.patch", "pngrtran.c", "png_set_quantize"),
        patch("CVE-2026-33416-part2.patch", "pngset.c", "png_set_tRNS"),
        patch("CVE-2026-33416-regression-fix.patch", "pngrtran.c", "png_read_transform_info"),
        table("pngerror.c", "png_chunk_warning"),
        helper("png.c", "png_gamma_significant"),
        dependency("pngwio.c", "png_default_flush", "zstd"),
        flag("-fno-inline"),
    ], (".",)),
    Project("Expat", Debian("expat"), "expat/lib", r"xml(parse|role|tok)\.c", _EXPAT, [
        patch("CVE-2024-45490.patch", "xmlparse.c", "XML_ParseBuffer"),
        helper("xmlparse.c", "keyeq"),
        rename("XML_ExpatVersion", "XML_GetVersionOfTheLibraryAsText"),
    ]),
    Project("GIFLIB", Debian("giflib"), ".", r"(.gif_lib|gif_\w+|gifalloc)\.c", _CLANG, [
        patch("CVE-2026-23868.patch", "gifalloc.c", "GifMakeSavedImage"),
        patch("CVE-2026-26740.patch", "egif_lib.c", "EGifGCBToSavedExtension"),
        helper("dgif_lib.c", "InternalRead"),
        dependency("egif_lib.c", "EGifPutLine", "z"),
        flag("-ftrapv"),
    ]),
    Project("LZ4", Debian("lz4"), "lib", r"(lz4frame|lz4file|xxhash)\.c", _CLANG, [
        table("lz4frame.c", "LZ4F_getBlockSize"),
        helper("lz4frame.c", "LZ4F_readLE32"),
        rename("LZ4F_compressFrame", "LZ4F_compressWholeBufferIntoOneFrame"),
    ]),
    Project("TinyXML", Debian("tinyxml"), ".", r"tiny\w+\.cpp", _CLANGXX, [
        patch("CVE-2021-42260.patch", "tinyxmlparser.cpp", "TiXmlParsingData::Stamp"),
        patch("CVE-2023-34194.patch", "tinyxmlparser.cpp", "TiXmlDeclaration::Parse"),
        patch("entity-encoding.patch", "tinyxml.cpp", "TiXmlBase::EncodeString"),
        helper("tinyxml.h", "ToLower"),
        template("tinyxml.cpp", "TiXmlNode::RemoveChild", "map"),
        template("tinyxml.cpp", "TiXmlElement::ClearThis", "sort"),
        rename("QueryBoolAttribute", "QueryAttributeAsTruthValue"),
    ]),
    Project("muParser", Debian("muparser"), "src", r"muParser(|Bytecode|Error)\.cpp", ("g++",), [
        table("muParserBytecode.cpp", "ParserByteCode::AddIfElse"),
        template("muParser.cpp", "Parser::InitConst", "random"),
        template("muParserBytecode.cpp", "ParserByteCode::Finalize", "sort"),
        dependency("muParser.cpp", "Parser::InitCharSets", "expat"),
        flag("-O3"),
    ], ("include",)),
    Project("Little CMS", Debian("lcms2"), "src", r"cms(io0|lut|intrp|gamma|pcs)\.c", _CLANG, [
        patch("allow-to-read-portions-of-tag.diff", "cmsio0.c", "cmsReadRawTag"),
        patch("CVE-2026-41254.patch", "cmslut.c", "CubeSize"),
        table("cmspcs.c", "cmsChannelsOf"),
        helper("lcms2_internal.h", "_cmsQuickSaturateWord"),
        helper("cmsintrp.c", "fclamp"),
        dependency("cmsio0.c", "cmsCloseProfile", "z"),
        rename("cmsPipelineDup", "cmsPipelineDuplicateWithAllItsStages"),
        flag("-fstack-protector-all"),
    ], ("include",)),
    Project("libdeflate", Debian("libdeflate"), "lib", r"(gzip|zlib|deflate)_\w+\.c", ("gcc",), [
        table("gzip_compress.c", "libdeflate_gzip_compress_bound"),
        helper("deflate_compress.c", "deflate_get_offset_slot"),
        dependency("zlib_compress.c", "libdeflate_zlib_compress_bound", "zstd"),
        rename("libdeflate_free_compressor", "libdeflate_release_compressor_and_its_tables"),
        flag("-funroll-loops"),
    ], (".", "lib")),
    Project("libde265", Debian("libde265"), "libde265", r"(decctx|motion|slice)\.cc", _DE265, [
        patch("CVE-2023-27102.patch", "decctx.cc", "process_slice_segment_header"),
        patch("CVE-2023-43887.patch", "decctx.cc", "read_pps_NAL"),
        patch("CVE-2023-47471.patch", "slice.cc", "dump_slice_segment_header"),
        patch("CVE-2023-49465.patch", "motion.cc", "derive_spatial_luma_vector_prediction"),
        patch("CVE-2023-49467.patch", "slice.cc", "decode_ref_idx_lX"),
        patch("use_sps_from_the_image.patch", "motion.cc", "generate_inter_prediction_samples"),
        template("decctx.cc", "decoder_context::reset", "sort"),
        template("decctx.cc", "decoder_context::read_vps_NAL", "map"),
    ], (".",)),
    Project("yaml-cpp", Debian("yaml-cpp"), "src", _YAML_CPP, _CLANGXX, [
        table("binary.cpp", "DecodeBase64"),
        helper("emitterutils.cpp", "IsTrailingByte"),
        helper("ostream_wrapper.cpp", "ostream_wrapper::update_pos"),
        template("emitterutils.cpp", "WriteAliasName", "sort"),
        template("stream.cpp", "Stream::eat", "map"),
        dependency("tag.cpp", "Tag::Translate", "expat"),
        rename("WriteSingleQuotedString", "WriteScalarBetweenSingleQuotationMarks"),
        flag("-O0"),
    ], ("include",)),
)  # fmt: skip

HELD_OUT = (
    Project("libwebp", Debian("libwebp"), "src/enc", _WEBP, ("gcc",), [
        patch("EncodeAlphaInternal-clear-result-bw-on-error.patch", "alpha_enc.c",
              "EncodeAlphaInternal"),
        table("filter_enc.c", "VP8FilterStrengthFromDelta"),
        helper("syntax_enc.c", "PutPaddingByte"),
        helper("iterator_enc.c", "InitLeft"),
        dependency("syntax_enc.c", "VP8EncWrite", "zstd"),
        rename("VP8IteratorSaveBoundary", "VP8IteratorRememberTheEdgesOfTheBlock"),
        flag("-O3"),
    ], (".",)),
    Project("Brotli", PyPI("Brotli", "1.1.0"), "c/dec", r"\w+\.c", _CLANG, [
        table("state.c", "BrotliDecoderStateCleanup"),
        helper("bit_reader.h", "BrotliPullByte"),
        helper("huffman.c", "BrotliReverseBits"),
        dependency("state.c", "BrotliDecoderStateMetablockBegin", "z"),
        flag("-fstack-protector-all"),
    ], ("c/include", "c/dec")),
    Project("YAJL", Debian("yajl"), "src", r"yajl_(buf|lex|alloc)\.c", _CLANG, [
        patch("CVE-2022-24795.patch", "yajl_buf.c", "yajl_buf_ensure_available"),
        rename("yajl_buf_append", "yajl_buf_append_bytes_and_terminate"),
    ], ("src",)),
    Project("LibRaw", Debian("libraw"), "src/preprocessing", _RAW, _CLANGXX, [
        patch("do-not-set-shrink-flag-for-3-4-component-images.patch", "raw2image.cpp",
              "raw2image_start"),
        template("ext_preprocess.cpp", "LibRaw::bad_pixels", "sort"),
        template("subtract_black.cpp", "LibRaw::subtract_black_internal", "map"),
        dependency("ext_preprocess.cpp", "LibRaw::subtract", "expat"),
    ], (".", "src/preprocessing")),
    Project("RE2", Debian("re2"), "re2", r"(bitstate|tostring|prefilter|set)\.cc", ("g++",), [
        table("tostring.cc", "Regexp::ToString"),
        helper("bitstate.cc", "BitState::ShouldVisit"),
        helper("prefilter.cc", "ToLowerRuneLatin1"),
        template("set.cc", "Set::Compile", "map"),
        template("prefilter.cc", "Prefilter::FromString", "sort"),
        rename("GrowStack", "DoubleTheSizeOfTheStackOfJobs"),
        flag("-funroll-loops"),
    ], (".",)),
)  # fmt: skip
