"""What a PDB adds to its PE."""

import uuid
from dataclasses import replace

import numpy as np

from binheft.debuginfo.locate import names_pdb
from binheft.debuginfo.paths import (
    LINK_TIME_UNIT,
    LINKER,
    clean_path,
    file_name,
    is_link_time_object,
    main_source,
    member_unit,
)
from binheft.debuginfo.pdb.database import Database, Module
from binheft.debuginfo.pdb.records import Records, read_records
from binheft.debuginfo.pdb.symbols import pdb_symbols
from binheft.debuginfo.pdb.types import TypeRecords
from binheft.debuginfo.spans import Spans
from binheft.formats.pe.image import PeImage
from binheft.model.arrays import NOWHERE, containing, ints, pick
from binheft.model.debug import DebugInfo, Origins
from binheft.model.image import Image
from binheft.model.names import Names
from binheft.model.platforms import Format
from binheft.model.sections import NEEDED_TO_RUN

_TYPE_STREAM, _ID_STREAM = 2, 4


def pdb_mismatch(image: Image, database: Database) -> str:
    """Why this is not the image's PDB, or empty."""
    link = image.debug_link
    if image.format != Format.PE:
        return f"a PDB describes a linked PE file, not {image.format}"
    if not names_pdb(image):
        return "the binary names no PDB, as it was linked without /DEBUG"
    if database.guid != link.identity:
        ours, theirs = (uuid.UUID(bytes_le=guid) for guid in (database.guid, link.identity))
        return f"its GUID is {ours} and the binary's is {theirs}"
    if database.age != link.check:
        return f"its age is {database.age} and the binary's is {link.check}"
    return ""


def read_pdb(image: Image, database: Database, name: str, units: bool) -> DebugInfo:
    if database.is_rearranged:
        return DebugInfo(notes=[f"{name} is not used: a tool rearranged the code after linking."])
    pieces = database.contributions().first_at_each_start()
    records = read_records(database, image.tls_template if isinstance(image, PeImage) else 0)
    objects = Names.of(file_name(module.name) for module in database.modules)
    types = TypeRecords.of_stream(database.streams.read(_TYPE_STREAM))
    info = DebugInfo(symbols=pdb_symbols(image, records, types, pieces, objects))
    info.sources.append(f"PDB {name}")
    if not database.has_private_symbols:
        info.notes.append(
            f"{name} has public symbols only. Link with /DEBUG:FULL for statics and exact sizes."
        )

    libraries = [_library(module) for module in database.modules]
    names = [_object(*pair) for pair in zip(database.modules, libraries, strict=True)]
    producers = {}
    if units:
        ids = TypeRecords.of_stream(database.streams.read(_ID_STREAM))
        built = records.build_info.tolist()
        sources = _sources(database, ids, built)
        names = [
            name if name == LINK_TIME_UNIT else source or name
            for source, name in zip(sources, names, strict=True)
        ]
        producers = dict(zip(names, map(ids.producer_of, built), strict=True))
    if len(pieces):
        info.origins = _origins(image, pieces, records.variables, names, libraries)
        info.origins[0] = replace(info.origins[0], producers=producers)
    return info


def _origins(
    image: Image, pieces: Spans, variables: Records, units: list[str], libraries: list[str]
) -> list[Origins]:
    sections = image.sections

    def placed(spans: Spans) -> Spans:
        return spans.placed(sections.at_address(spans.start + image.base_address), sections)

    compiled = np.array([unit != LINKER for unit in units], bool)
    # With /LTCG the data of all objects may be one piece, but each variable keeps its module.
    holder = containing(pieces.start, pieces.end, variables.address)
    loose = (pick(ints(compiled[pieces.owner]), holder) != 1) & (variables.module != NOWHERE)
    declared = Spans.of(variables.address[loose], 0, variables.module[loose])
    # What no object gave, the linker made: directories, thunks, room to relink in.
    loaded = sections.of_class(*NEEDED_TO_RUN) & (sections.vm_size > 0)
    return [
        placed(pieces.take(compiled[pieces.owner])).origins(units, libraries, exact_pieces=True),
        placed(declared).first_at_each_start().origins(units, libraries),
        Spans.of(sections.start[loaded], sections.vm_size[loaded], 0).made_by_linker(),
    ]


def _library(module: Module) -> str:
    container = file_name(module.container)
    is_library = module.container != module.name and not container.lower().endswith((".obj", ".o"))
    return container if is_library else ""


def _object(module: Module, library: str) -> str:
    if module.name.startswith("* "):
        return LINKER
    if is_link_time_object(module.name):
        return LINK_TIME_UNIT
    name = module.name.removeprefix("Import:")
    return member_unit(library, name) if library else clean_path(name)


def _sources(database: Database, ids: TypeRecords, build_info: list[int]) -> list[str]:
    return [
        ids.source_of(record) or clean_path(main_source(database.files_of(index), module.name))
        for index, (module, record) in enumerate(zip(database.modules, build_info, strict=True))
    ]
