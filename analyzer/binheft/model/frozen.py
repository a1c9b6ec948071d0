"""A frozen dataclass with fewer methods to generate, for those that every command imports."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(field_specifiers=(field,), eq_default=False, frozen_default=True)
def frozen(cls: type[T]) -> type[T]:
    """Instances compare by identity, as befits those that hold arrays."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)
