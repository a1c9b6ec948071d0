"""Records as the JSON of a snapshot's index, by their type annotations.

A new field of a record is thus stored with no further code, and an older snapshot that lacks it
gives its default. Enum members go by name, so that an enum is free to change its values. The types
that are stored as columns each have a function of their own.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from enum import Enum, Flag
from functools import cache, reduce
from inspect import Parameter, signature
from operator import or_
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from binheft.ledger.snapshot_file import Json, damaged, field, items, newer

Member = TypeVar("Member", bound=Enum)


Codecs = Mapping[type, Callable[[Any], Any]]
"""For some types, the function that writes one as JSON, or else that reads it."""


def write_fields(record: object, codecs: Codecs, besides: Collection[str] = ()) -> Json:
    kind: type = type(record)
    names = [name for name in _fields(kind) if name not in besides]
    return {name: _encoded(getattr(record, name), codecs) for name in names}


def _encoded(value: object, codecs: Codecs) -> object:
    if type(value) in codecs:
        return codecs[type(value)](value)
    if isinstance(value, Flag):
        return sorted(str(member.name).lower() for member in value)
    if isinstance(value, Enum) and not isinstance(value, str):
        return value.name.lower()
    if _is_record(type(value)):
        return write_fields(value, codecs)
    if isinstance(value, Mapping):
        return {str(key): _encoded(item, codecs) for key, item in value.items()}
    return [_encoded(item, codecs) for item in value] if isinstance(value, tuple) else value


def read_fields(
    kind: type, record: object, codecs: Codecs, besides: Collection[str] = ()
) -> dict[str, Any]:
    """The arguments for a record of this type."""
    stored = field({kind.__name__: record}, kind.__name__, dict)
    return {
        name: _decoded(annotation, stored, name, codecs)
        for name, (annotation, required) in _fields(kind).items()
        if name not in besides and (required or name in stored)
    }


def member_named(kind: type[Member], word: str) -> Member:
    if word.upper() not in kind.__members__:
        raise newer(f"it has the {kind.__name__.lower()} '{word}'")
    return kind[word.upper()]


def _decoded(kind: Any, record: Json, key: str, codecs: Codecs) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        (present,) = set(arguments) - {NoneType}
        return None if record.get(key) is None else _decoded(present, record, key, codecs)
    if origin is tuple:
        listed = field(record, key, list)
        return tuple(_decoded(arguments[0], {key: own}, key, codecs) for own in listed)
    if origin is not None:
        stored = field(record, key, dict)
        names = [field({key: name}, key, str) for name in stored]
        return {name: _decoded(arguments[1], stored, name, codecs) for name in names}
    if kind in codecs:
        return codecs[kind](field(record, key, dict))
    if issubclass(kind, Flag):
        return reduce(or_, (member_named(kind, word) for word in items(record, key, str)), kind(0))
    if issubclass(kind, Enum):
        return member_named(kind, field(record, key, str))
    if _is_record(kind):
        return kind(**read_fields(kind, record.get(key), codecs))
    value = field(record, key, kind)
    if kind is int and not -(2**63) <= value < 2**64:
        raise damaged(f"'{key}' is impossible")
    return value


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


@cache
def _fields(kind: type) -> dict[str, tuple[Any, bool]]:
    """The type of each field, and whether it lacks a default."""
    hints, parameters = get_type_hints(kind), signature(kind).parameters
    return {name: (hints[name], own.default is Parameter.empty) for name, own in parameters.items()}
