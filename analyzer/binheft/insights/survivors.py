"""Why a doc string is still in a build, in words, and how to be rid of it."""

from __future__ import annotations

import re
from functools import cache, cached_property
from pathlib import PurePosixPath

import numpy as np

from binheft.graph.collection import kept_after
from binheft.graph.program import Program
from binheft.graph.roots import Root
from binheft.insights.exports import hiding
from binheft.insights.items import names_of, origins_of, section_of
from binheft.levers.table import COLLECT
from binheft.model.arrays import Bools, Ints, distinct, ints
from binheft.model.savings import LeftOut

_STRING_CLASS = re.compile(rb"basic_string|^_ZNS[st]|^_ZNKSs")
_COPYING = re.compile(rb"[sS]tring|memcpy|^_Znw|^\?\?2@|^malloc")
_UNIT_INITIALIZER = re.compile(r"_GLOBAL__(?:sub_)?I_(?:\d{5}_\d_)?(.+\.\w+)")
_INITIALIZER_PARTS = (
    b"__cxx_global_var_init",
    b"_Z41__static_initialization",
    b"_GLOBAL__sub_I",
    b"??__E",
)
_BY_MACRO = "inside the macro or #if that removes doc strings"


def causes_of(program: Program, atoms: Ints) -> list[tuple[str, str]]:
    """The cause of each, and the fix."""
    if not program.complete:
        return [(f"unknown: {program.unreadable}", "")] * len(atoms)
    causes = _Causes(program, atoms)
    return [causes.of(atom) if atom >= 0 else ("", "") for atom in atoms.tolist()]


class _Causes:
    def __init__(self, program: Program, atoms: Ints) -> None:
        """`atoms` are those that will be asked about, so that their users are named in bulk."""
        self._program = program
        self._used_by_once = cache(self._used_by)
        live = distinct(atoms[np.append(program.live, False)[atoms]])
        self._users = {atom: self._walk_back(atom) for atom in live.tolist()}
        named = distinct(ints(list(self._users.values())).ravel())
        self._names = dict(zip(named.tolist(), names_of(program, named), strict=True))

    def _walk_back(self, atom: int) -> tuple[int, int]:
        """Through pointers and tables to the code or root that uses them: the last two steps."""
        holder, user = atom, atom
        while not self._program.atoms.is_code[user] and self._program.root[user] < 0:
            holder, user = user, int(self._parent[user])
        return holder, user

    def _name(self, atom: int) -> str:
        return self._names.get(atom) or names_of(self._program, ints([atom]))[0]

    def of(self, atom: int) -> tuple[str, str]:
        program = self._program
        if not program.live[atom]:
            return self._unreferenced(atom)
        holder, user = self._users[atom]
        if program.atoms.is_code[user]:
            cause, fix = self._used_by_once(user)
            if holder != atom and program.atoms.named[holder]:
                cause += f", through {self._name(holder)}"
            return cause, fix
        name = self._name(user)
        if program.root[user] == Root.EXPORT:
            how = "exported as {}" if user == atom else "pointed to by {}, which is exported"
            return how.format(name), f"Stop exporting it. {hiding(program, LeftOut.API).fix}"
        if program.root[user] == Root.UNEXPLAINED:
            if user == atom:
                return "no reference to it was found", "Symbols or the objects would tell more."
            return f"pointed to by {name}", f"Put the text {_BY_MACRO}."
        return f"kept with {name}, which the linker always keeps", f"Put the text {_BY_MACRO}."

    @cached_property
    def _parent(self) -> Ints:
        program = self._program
        return program.graph.search_preferring(program.without_guesses, program.roots)

    @cached_property
    def _kept_after(self) -> Bools:
        return kept_after(self._program)

    def _unreferenced(self, atom: int) -> tuple[str, str]:
        program = self._program
        users = program.graph.reverse.after(atom)
        cause = "unreferenced"
        if len(users):
            cause = f"referenced only by {self._name(int(users[0]))}, itself unreferenced"
        fix = COLLECT.advice(program.toolchain)
        if fix is None or self._kept_after[atom]:
            fix = f"Put the text {_BY_MACRO}, or build with clang and lld."
        return f"{cause}, but kept with the rest of {section_of(program, atom)}", fix

    def _used_by(self, function: int) -> tuple[str, str]:
        program = self._program
        name = self._name(function)
        symbol = int(program.atoms.symbol[function])
        is_part = symbol >= 0 and program.symbols.name.raw(symbol).startswith(_INITIALIZER_PARTS)
        if program.root[function] != Root.INITIALIZER and not is_part:
            return f"referenced by {name}", f"Put the text, or the call that takes it, {_BY_MACRO}."
        unit = _UNIT_INITIALIZER.fullmatch(name)
        scope = program.symbols.scope.text(symbol) if symbol >= 0 else ""
        origin = unit[1] if unit else origins_of(program, ints([function]))[0] or scope
        file = PurePosixPath(origin).name
        who = f"the static initialiser of {file}" if file else f"the static initialiser {name}"
        callees = self._callees(function)
        if any(map(_STRING_CLASS.search, callees)):
            what = "a std::string"
        elif any(map(_COPYING.search, callees)):
            what = "a string object"
        else:
            return f"used by {who}", f"Put the text {_BY_MACRO}."
        fix = "Declare it as const char[] or constexpr std::string_view, which need no initialiser"
        return f"copied into {what} by {who}", f"{fix}, or put the text {_BY_MACRO}."

    def _callees(self, function: int) -> list[bytes]:
        """The names that a function and its direct callees use, those behind stubs included."""
        program, atoms, graph = self._program, self._program.atoms, self._program.without_guesses
        near = np.append(graph.after(function), function)
        near = near[
            atoms.is_code[near] & (atoms.named[near] | program.plumbing[near] | (near == function))
        ]
        used = distinct(np.concatenate([graph.after(atom) for atom in near.tolist()]))
        # An import is named by the relocation of its slot, or of the call itself.
        holders = np.append(near, used[program.plumbing[used]])
        named = distinct(np.append(program.references_from(holders)[1].symbol, atoms.symbol[used]))
        return program.symbols.name.take(named[named >= 0]).tolist()
