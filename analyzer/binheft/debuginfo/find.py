"""What an image's debug files and map add to it. Readers are imported on use, to start fast."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from binheft.debuginfo.choose import DebugFile, find_debug_file, given_debug_file
from binheft.debuginfo.dwarf.sections import DwarfSections, TooLargeError
from binheft.debuginfo.file_symbols import namesakes
from binheft.debuginfo.locate import names_pdb
from binheft.debuginfo.paths import LINK_TIME_UNIT, file_name
from binheft.debuginfo.separate import is_provable, symbols_in
from binheft.formats.binary import reading
from binheft.model.arrays import NOWHERE, Hashes, among
from binheft.model.debug import DebugInfo
from binheft.model.errors import BinheftError, MalformedError
from binheft.model.image import Image
from binheft.model.platforms import Format
from binheft.model.sections import Class
from binheft.model.size import ORIGIN_VIEWS, Companions
from binheft.model.symbols import SymbolFlag, Symbols

_MAP_FLAGS = {
    Format.PE: "/MAP or -Wl,-Map=FILE",
    Format.MACHO: "-Wl,-map,FILE",
    Format.ELF: "-Wl,-Map=FILE",
}
_WRITTEN_VIEWS = frozenset(("inlined", "source", "author"))
_SUPPLEMENT_LINKS = (".gnu_debugaltlink", ".debug_sup")
_UNREAD = "Inlined functions were not read"
# Up to here, units take a small part of the time of a view that only needs symbols.
_QUICK_DWARF = 8 << 20


def read_debug_info(
    image: Image, path: Path, companions: Companions, units: bool, views: Collection[str] = ()
) -> DebugInfo:
    """What is known about `image` beyond its own tables. DWARF is read only as far as needed."""
    written = _WRITTEN_VIEWS.intersection(views)
    # Causes say for themselves what they lack, where it matters to them.
    for_causes = "author" in views and {"inlined", *ORIGIN_VIEWS}.isdisjoint(views)
    debug_file, own = None, DebugFile(path, image)
    if not image.linked:
        info = _of_objects(image, path, companions, units)
    else:
        lacks_dwarf = (units or written) and not own.dwarf
        if companions.debug_file:
            debug_file = given_debug_file(image, path, companions.debug_file)
        elif names_pdb(image) or image.stripped or lacks_dwarf:
            debug_file = find_debug_file(image, path)
        info = _of_linked(image, path, debug_file or own, companions, units)
        # A file that is there but unusable has its own note, and advice to make one would mislead.
        if info.origins or not info.notes:
            info.notes += _advice(image, info, debug_file, companions, units and not for_causes)
    if written:
        _add_written(info, image, debug_file or own, written)
    return info


def _of_linked(
    image: Image, path: Path, debug_file: DebugFile, companions: Companions, units: bool
) -> DebugInfo:
    info = _read_debug_file(image, debug_file, units)
    if units and not info.origins and image.format == Format.MACHO:
        _add_debug_map(info, image)
    elif units and image.format == Format.MACHO:
        _add_libraries(info, image)
    if companions.map_file:
        _add_map(info, image, path, companions.map_file)
    info.symbols = _new_symbols(image, info.symbols)
    return info


def _of_objects(image: Image, path: Path, companions: Companions, units: bool) -> DebugInfo:
    for flag, given in (("--debug-file", companions.debug_file), ("--map", companions.map_file)):
        if given:
            raise BinheftError(f"{given}: {flag} is for a linked file, and {path.name} is not one")
    if not units:
        return DebugInfo()
    from binheft.debuginfo.objects import member_sources

    try:
        return member_sources(image)
    except TooLargeError as error:
        raise BinheftError(f"{path}: {error}") from error


def _read_debug_file(image: Image, found: DebugFile, units: bool) -> DebugInfo:
    path, content = found.path, found.content
    with reading(path):
        if not isinstance(content, Image):
            from binheft.debuginfo.pdb.reader import read_pdb

            return read_pdb(image, content, path.name, units)
        info = DebugInfo()
        if content is not image:
            info.symbols = symbols_in(image, content)
            info.sources.append(
                f"{'dSYM' if image.format == Format.MACHO else 'debug file'} {path.name}"
            )
            if not is_provable(image, content):
                info.notes.append(
                    f"The binary has no build id or debug link, so {path.name} was matched by the "
                    "sizes of its sections only."
                )
        dwarf = found.dwarf
        symbols = info.symbols if len(info.symbols) else image.symbols
        if units and dwarf:
            _add_dwarf(info, image, dwarf, symbols, path)
        elif dwarf and _tells_statics_apart(dwarf, symbols):
            # No view asked for it, so it is no source of names and has no notes.
            _add_dwarf(unasked := DebugInfo(), image, dwarf, symbols, path, own_bytes=False)
            info.origins = unasked.origins
    return info


def _tells_statics_apart(dwarf: DwarfSections, symbols: Symbols) -> bool:
    """Whether it quickly would, for such as those of `x/util.c` and `y/util.c`."""
    if dwarf.stored_size("info") > _QUICK_DWARF or not (alike := namesakes(symbols)).any():
        return False
    from binheft.debuginfo.dwarf.line_tables import source_path

    try:
        paths = {source_path(dwarf, unit) for unit in dwarf.units}
    except (MalformedError, TooLargeError):
        return False
    uses = Counter(map(file_name, paths))
    return any(uses[file_name(scope)] > 1 for scope in symbols.scope.take(alike).texts())


def _add_dwarf(
    info: DebugInfo,
    image: Image,
    dwarf: DwarfSections,
    symbols: Symbols,
    path: Path,
    own_bytes: bool = True,
) -> None:
    from binheft.debuginfo.dwarf.origins import dwarf_origins

    try:
        origins = dwarf_origins(image, dwarf, symbols, own_bytes)
    except TooLargeError as error:
        raise BinheftError(f"{path}: {error}") from error
    except MalformedError as error:
        cause = str(error).removeprefix("damaged: ")
        info.notes.append(f"The DWARF in {path.name} is damaged and was not used: {cause}.")
        return
    if len(origins.position):
        info.origins.append(origins)
        info.sources.append("DWARF")
    mixed = [index for index, unit in enumerate(origins.units) if unit == LINK_TIME_UNIT]
    if image.sections.in_class(origins.position[among(origins.origin, mixed)], Class.CODE).any():
        info.notes.append(
            "The DWARF does not lead back from gcc's link-time optimisation to the source files, "
            f"so that code is {LINK_TIME_UNIT}. Compile each file with -g, and do not run dwz."
        )


def _add_written(info: DebugInfo, image: Image, found: DebugFile, views: frozenset[str]) -> None:
    """Where there is no debug information at all, the advice to make some says enough."""
    dwarf = found.dwarf
    if not dwarf and (isinstance(found.content, Image) or not info.origins):
        if not image.linked and len(image.sections.named(".debug$S")) and "author" not in views:
            info.notes.append(f"{_UNREAD}: objects with CodeView must be linked first.")
        return
    from binheft.debuginfo.inlines.frames import UnreadableError
    from binheft.debuginfo.inlines.read import written_in_dwarf, written_in_pdb

    try:
        if dwarf:
            symbols = Symbols.concat([image.symbols, info.symbols])
            info.views = written_in_dwarf(image, dwarf, symbols, views)
        else:
            info.views = written_in_pdb(image, found.path, views)
    except (UnreadableError, MalformedError, TooLargeError) as error:
        info.notes.append(f"{_UNREAD}: {error}.")
        return
    is_shared_out = dwarf and any(
        len(dwarf.image.sections.named(name)) for name in _SUPPLEMENT_LINKS
    )
    if is_shared_out and views != {"source"}:
        info.notes.append(
            "dwz moved part of the DWARF to a shared file, which is not read. A function that only "
            "that file names counts toward the one that it is inlined in."
        )
    has_code = any(image.sections.in_class(own.position, Class.CODE).any() for own in info.origins)
    if not info.views.keys() >= views and (has_code or not info.origins):
        info.notes.append(f"{_UNREAD}: the debug information has none, as with -gsplit-dwarf.")


def _add_debug_map(info: DebugInfo, image: Image) -> None:
    from binheft.debuginfo.stabs import debug_map_origins

    if origins := debug_map_origins(image):
        info.origins.append(origins)
        info.sources.append("debug map")


def _add_libraries(info: DebugInfo, image: Image) -> None:
    """A dSYM names no libraries, but the debug map that it was made from does."""
    from binheft.debuginfo.stabs import debug_map_origins

    if stabs := debug_map_origins(image):
        library = dict(zip(stabs.units, stabs.libraries, strict=True))
        dwarf = info.origins[0]
        info.origins = [
            replace(dwarf, libraries=[library.get(unit, "") for unit in dwarf.units]),
            stabs,
        ]


def _add_map(info: DebugInfo, image: Image, binary: Path, path: Path) -> None:
    from binheft.debuginfo.maps.reader import read_map
    from binheft.debuginfo.merge import merge_origins

    with reading(path):
        listed = read_map(image, binary, path)
    info.sources += listed.sources
    info.regions = listed.regions
    if image.stripped and not len(info.symbols):
        named = image.symbols.position[~image.symbols.has(SymbolFlag.LABEL)]
        # Maps give demangled names, which would pass for aliases of the exports.
        info.symbols = listed.symbols.take(~among(listed.symbols.position, named))
    if not info.origins:
        info.origins, info.notes = listed.origins, info.notes + listed.notes
    elif not info.origins[0].exact_pieces:
        objects, linker = listed.origins
        info.origins = [*merge_origins(image.sections, objects, info.origins[0]), linker]


def _new_symbols(image: Image, found: Symbols) -> Symbols:
    """Less those that the image has too, unless these give the size that it lacks."""

    def keys(symbols: Symbols) -> Hashes:
        return symbols.name.hashes() + symbols.position.view(np.uint64)

    if not len(found):
        return found
    own = image.symbols.take(image.symbols.position != NOWHERE)
    theirs, ours = keys(found), keys(own)
    known = among(theirs, ours[~own.has(SymbolFlag.UNSIZED)])
    return found.take(~(known | (among(theirs, ours) & found.has(SymbolFlag.UNSIZED))))


def _advice(
    image: Image, info: DebugInfo, debug_file: DebugFile | None, companions: Companions, units: bool
) -> list[str]:
    """Which file or flag would explain more."""
    map_flag = _MAP_FLAGS.get(image.format)
    if companions.map_file or not map_flag:
        return []
    lacking = not debug_file and not info.origins and (units or image.stripped)
    if lacking and (linked := image.debug_link.path):
        return [
            f"{file_name(linked)} was not found. Put it beside the binary, or give it with "
            "--debug-file, for the names of symbols and source files."
        ]
    if units and not info.origins:
        flags = "/Z7 and /DEBUG, or -g" if image.format == Format.PE else "-g"
        return [
            f"No debug information names the source files. Build with {flags}, give a debug file "
            f"with --debug-file, or link with {map_flag} and give that file with --map."
        ]
    if units and "DWARF" in info.sources and not any(info.origins[0].libraries):
        return [
            "DWARF does not record static libraries, nor objects built without -g. For those, link "
            f"with {map_flag} and give that file with --map."
        ]
    return []
