"""The static initialisers of a PE. The C runtime calls them, so no header lists them."""

from binheft.formats.pe.debug import Group
from binheft.formats.pe.directories import tls_callbacks
from binheft.formats.pe.headers import LLD_LINK
from binheft.formats.pe.mapping import Mapping
from binheft.model.arrays import Ints, among, ints, joined
from binheft.model.image import Image
from binheft.model.sections import Class


def find_initializers(image: Image, mapping: Mapping, groups: list[Group]) -> Ints | None:
    addresses = _tables(image, mapping, groups)
    if addresses is None:
        return None
    sections = image.sections
    found = sections.at_address(addresses[addresses != 0])
    in_code = sections.in_class(found, Class.CODE)
    return ints(found[in_code & ~among(found, tls_callbacks(mapping))])


def _tables(image: Image, mapping: Mapping, groups: list[Group]) -> Ints | None:
    width = image.pointer_size
    pointer = f"<u{width}"
    if groups:
        # .CRT$XCAA is the runtime's own preparation.
        tables = [g for g in groups if g.name.startswith(b".CRT$XC") and g.name != b".CRT$XCAA"]
        return joined([ints(mapping.table(g.rva, pointer, g.size // width)) for g in tables])
    symbols = image.symbols
    listed = symbols.position[symbols.name.equals(b"__CTOR_LIST__") & (symbols.position >= 0)]
    if len(listed):
        # mingw's list starts with -1 and ends with 0.
        rva = int(mapping.rva_of(image.sections.address_of(listed[:1]))[0])
        return ints(mapping.until_zero(rva + width, pointer))
    if mapping.headers.linker == LLD_LINK:
        # lld-link keeps .CRT apart, with C++ initialisers first, unless it links for mingw.
        for section in image.sections.named(".CRT").tolist():
            rva = int(image.sections.address[section]) - image.base_address
            return ints(mapping.table(rva, pointer, int(image.sections.vm_size[section]) // width))
    return None
