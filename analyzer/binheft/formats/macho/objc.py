"""Objective-C's classes and methods, which the runtime's metadata names even in a stripped file."""

from __future__ import annotations

import numpy as np

from binheft.formats.tables import owners, texts_at
from binheft.model.arrays import NOWHERE, Ints, among, filled, rows_of, spread
from binheft.model.errors import MalformedError
from binheft.model.image import Image
from binheft.model.names import Names
from binheft.model.symbols import SymbolFlag, Symbols

SOURCE = "Objective-C metadata"

# Fields, in pointers. Those of a description count from the end of its leading numbers.
_CLASS_DESCRIPTION, _CLASS_SIZE = 4, 5
_DESCRIPTION_NAME, _DESCRIPTION_METHODS, _DESCRIPTION_SIZE = 1, 2, 7
_CATEGORY_CLASS, _CATEGORY_METHODS, _CATEGORY_CLASS_METHODS = 1, 2, 3
_LIST_HEADER, _RELATIVE_LIST, _ENTRY_SIZE_MASK = 8, 1 << 31, 0xFFFC
_CLASS_PREFIX = b"OBJC_CLASS_$_"


def objc_symbols(image: Image) -> Symbols:
    """Under the names that the compiler gave them. Those that kept their name are left out."""
    found, metadata = Symbols.none(), _Metadata(image)
    if image.sections.name.equals(b"__objc_classlist", b"__objc_catlist").any():
        with image.reading_part(SOURCE):
            found = Symbols.concat([*metadata.classes(), *metadata.categories()])
    return found.take((found.position >= 0) & ~among(found.position, image.symbols.position))


class _Metadata:
    def __init__(self, image: Image) -> None:
        self._image, self._width = image, image.pointer_size
        self._numbers = 8 + self._width

    def classes(self) -> list[Symbols]:
        classes = self._listed("__objc_classlist")
        names, found = self._class_names(classes), []
        for objects, kind, sign in ((classes, b"", b"-"), (self._field(classes, 0), b"META", b"+")):
            description = self._description(objects)
            size = self._numbers + _DESCRIPTION_SIZE * self._width
            methods = self._field(description, _DESCRIPTION_METHODS, self._numbers)
            found += [
                _data(b"OBJC_%bCLASS_$_" % kind, names, objects, _CLASS_SIZE * self._width),
                _data(b"_OBJC_%bCLASS_RO_$_" % kind, names, description, size),
                *self._methods(methods, names, sign),
            ]
        return found

    def categories(self) -> list[Symbols]:
        categories = self._listed("__objc_catlist")
        extended = self._image.pointers.starting_at(categories + _CATEGORY_CLASS * self._width)
        names = []
        for own, symbol, category in zip(
            self._class_names(extended.target),
            extended.symbol.tolist(),
            self._texts(self._field(categories, 0)),
            strict=True,
        ):
            imported = self._image.symbols.name.raw(symbol) if symbol >= 0 else b""
            names.append(b"%b(%b)" % (own or imported.removeprefix(_CLASS_PREFIX), category))
        return [
            *self._methods(self._field(categories, _CATEGORY_METHODS), names, b"-"),
            *self._methods(self._field(categories, _CATEGORY_CLASS_METHODS), names, b"+"),
        ]

    def _methods(self, lists: Ints, classes: list[bytes], sign: bytes) -> list[Symbols]:
        """An entry has a selector, types and code: as pointers, or as 32-bit distances."""
        image = self._image
        form, count = (image.numbers_at(lists + at, "<u4") * (lists >= 0) for at in (0, 4))
        step = np.maximum(form & _ENTRY_SIZE_MASK, 12)
        if (count * step).sum() > len(image.data):
            raise MalformedError("damaged: its lists of methods are larger than the file")
        of_list = owners(count)
        entry = lists[of_list] + _LIST_HEADER + spread(0 * count, count) * step[of_list]
        relative = (form & _RELATIVE_LIST != 0)[of_list]
        selector = self._field(np.where(relative, self._distance(entry), entry), 0)
        code = np.where(relative, self._distance(entry + 8), self._field(entry, 2))
        names = Names.of(
            b"%b[%b %b]" % (sign, classes[row], name)
            for row, name in zip(of_list.tolist(), self._texts(selector), strict=True)
        )
        size = np.append(image.functions.size, 0)[rows_of(image.functions.position, code)]
        prefix = b"_OBJC_$_INSTANCE_METHODS_" if sign == b"-" else b"_OBJC_$_CLASS_METHODS_"
        flags = filled(len(code), SymbolFlag.FUNCTION | SymbolFlag.UNSIZED)
        return [
            Symbols.of(names, code, size, flags),
            _data(prefix, classes, lists, _LIST_HEADER + count * step),
        ]

    def _listed(self, section: str) -> Ints:
        sections = self._image.sections
        listed = self._field(sections.entries(sections.named(section), self._width), 0)
        return listed[listed >= 0]

    def _field(self, structures: Ints, index: int, skipped: int = 0) -> Ints:
        """Where a pointer in each structure leads."""
        found = self._image.pointers.starting_at(structures + skipped + index * self._width).target
        return np.where(structures >= 0, found, NOWHERE)

    def _distance(self, fields: Ints) -> Ints:
        sections = self._image.sections
        return sections.at_address(
            sections.address_of(fields) + self._image.numbers_at(fields, "<i4")
        )

    def _description(self, classes: Ints) -> Ints:
        """Swift marks its classes in the low bits of this pointer."""
        sections = self._image.sections
        return sections.at_address(
            sections.address_of(self._field(classes, _CLASS_DESCRIPTION)) & ~3
        )

    def _class_names(self, classes: Ints) -> list[bytes]:
        return self._texts(
            self._field(self._description(classes), _DESCRIPTION_NAME, self._numbers)
        )

    def _texts(self, positions: Ints) -> list[bytes]:
        return texts_at(self._image, positions).tolist()


def _data(prefix: bytes, classes: list[bytes], position: Ints, size: Ints | int) -> Symbols:
    zeros = filled(len(position), 0)
    return Symbols.of(Names.of(prefix + name for name in classes), position, zeros + size, zeros)
