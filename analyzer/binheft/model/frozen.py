"""Dataclasses that are quick to define, for those that every command imports.

Python compiles each method of a dataclass afresh at every start, and a frozen one has six.
"""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(field_specifiers=(field,), eq_default=False, frozen_default=True)
def frozen(cls: type[T]) -> type[T]:
    """The type checker refuses changes. Instances compare by identity, as befits arrays."""
    # Or else a docstring is made from its signature, which takes half as long again.
    cls.__doc__ = cls.__doc__ or cls.__name__
    return dataclass(eq=False, repr=False)(cls)
