"""Plain records as the JSON of a snapshot's index, by their type annotations.

A new field of a record is thus stored with no further code, and an older snapshot that lacks it
gives its default. Enum members go by name, so that an enum is free to change its values.
"""

import dataclasses
from collections.abc import Collection, Mapping
from enum import Enum, Flag
from functools import cache, reduce
from inspect import Parameter, signature
from operator import or_
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from binheft.ledger.snapshot_file import Json, damaged, field, items, newer

Member = TypeVar("Member", bound=Enum)


def encoded(value: object) -> object:
    if isinstance(value, Flag):
        return sorted(str(member.name).lower() for member in value)
    if isinstance(value, Enum) and not isinstance(value, str):
        return value.name.lower()
    if _is_record(type(value)):
        return write_fields(value)
    if isinstance(value, Mapping):
        return {str(key): encoded(item) for key, item in value.items()}
    return [encoded(item) for item in value] if isinstance(value, tuple) else value


def write_fields(record: object, besides: Collection[str] = ()) -> Json:
    kind: type = type(record)
    names = [name for name in _fields(kind) if name not in besides]
    return {name: encoded(getattr(record, name)) for name in names}


def read_fields(kind: type, record: object, besides: Collection[str] = ()) -> dict[str, Any]:
    """The arguments for a record of this type."""
    stored = field({kind.__name__: record}, kind.__name__, dict)
    return {
        name: _decoded(annotation, stored, name)
        for name, (annotation, required) in _fields(kind).items()
        if name not in besides and (required or name in stored)
    }


def member_named(kind: type[Member], word: str) -> Member:
    if word.upper() not in kind.__members__:
        raise newer(f"it has the {kind.__name__.lower()} '{word}'")
    return kind[word.upper()]


def _decoded(kind: Any, record: Json, key: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        (present,) = set(arguments) - {NoneType}
        return None if record.get(key) is None else _decoded(present, record, key)
    if origin is tuple:
        return tuple(_decoded(arguments[0], {key: own}, key) for own in field(record, key, list))
    if origin is not None:
        stored = field(record, key, dict)
        return {field({key: own}, key, str): _decoded(arguments[1], stored, own) for own in stored}
    if issubclass(kind, Flag):
        return reduce(or_, (member_named(kind, word) for word in items(record, key, str)), kind(0))
    if issubclass(kind, Enum):
        return member_named(kind, field(record, key, str))
    if _is_record(kind):
        return kind(**read_fields(kind, record.get(key)))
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
