"""The views that gather others: directories, templates, and each language's namespace, crate,
module, class or package. Each takes Labels with a row for each finer group, and gives its own."""

import posixpath
import re
from dataclasses import replace

import numpy as np

from binheft.ledger.demangle import SWIFT_PREFIXES, display_name, is_rust
from binheft.ledger.qualified import GLOBAL_NAMESPACE, family_of, namespace_of, parts_of_impl
from binheft.model.arrays import Bools, ints
from binheft.model.ledger import Labels
from binheft.model.names import Names, to_text
from binheft.model.owners import Role

_UNKNOWN_DIRECTORY, _UNKNOWN_NAMESPACE = "[unknown directory]", "[no namespace known]"
_HEAD = 10
_ITANIUM_SCOPE = re.compile(
    rb"_Z(?:Z?N[VK]?[RO]?|T[VIST]N?)(?:(?P<std>S[tabiods])|(?P<length>[1-9]\d?)(?=\D))"
    rb"|_Z(?P<std_alone>St)|_ZL?(?P<global>\d)"
)
_ANONYMOUS, _STD = b"_GLOBAL__N_1", b"std"
# A path starts with its crate, and that of an impl is where the impl was written.
_RUST_CRATE = re.compile(rb"_R(?:N\w|I|[MX](?:s[^_]*_)?)*C(?:s[^_]*_)?(\d+)_?")
_RUST_DEFAULT_METHOD = re.compile(rb"_R(?:N\w|I)*Y")
_OBJC_CLASS = re.compile(
    r"(?:_+\d+)?[-+]\[(\w+)"
    r"|_?OBJC_[A-Z_]+_\$_(\w+)"
    r"|_?OBJC_\$_(?!PROTOCOL)(?:CATEGORY_)?(?:CLASS_|INSTANCE_)?(?:METHODS_|VARIABLES_|PROP_LIST_)?"
    r"(\w+?)(?:_\$_|\(|$)"
    r"|_(?:[A-Z]+_)+(_Tt\w+)"
)
_SWIFT_CLASS = re.compile(r"_Tt[COV]+(\d+)")
_SWIFT_MODULE = re.compile(r"\$[sSe]([1-9]\d*)")
# An extension or a conformance is from the module that declares it, whoever owns the type.
_SWIFT_DECLARER = re.compile(
    r"[^(<]*\(extension in (\w+)\)|.*(?:conformance|witness table).* : [\w.]+ in (\w+)"
)
_SWIFT_QUALIFIED = re.compile(r"(\w+)\.")
_SWIFT_SPECIALIZED = re.compile(r"[a-z -]+ specialization <.*> of ")
_GO_PACKAGE = re.compile(
    r"(?:type[:.]\.(?:eq|hash)\.|go[:.]itab\.)?(?:\*|\[[^\]]*\])*((?:[\w.%~+-]+/)*[\w%~+-]+)\."
)
_FEWEST_OF_GO_RUNTIME = 3


def directories(units: Labels) -> Labels:
    names = (
        posixpath.dirname(unit) or _UNKNOWN_DIRECTORY if named else unit
        for unit, named in zip(units.names.texts(), units.named.tolist(), strict=True)
    )
    return Labels(units.codes, Names.of(names), roles=units.roles).pooling(_UNKNOWN_DIRECTORY)


def namespaces(symbols: Labels) -> Labels:
    named, pools = np.flatnonzero(symbols.named), np.flatnonzero(symbols.having(Role.POOL))
    parts = Labels.concat(
        [
            namespaces_of(symbols.names.take(named)),
            replace(symbols.owners(pools), names=symbols.names.take(pools).packed()),
            Labels.constant(_UNKNOWN_NAMESPACE, 1, Role.POOL),
        ]
    )
    row = np.full(len(symbols.codes), len(named) + len(pools))
    row[np.append(named, pools)] = np.arange(len(named) + len(pools))
    return parts.take(row)


def families(symbols: Labels) -> Labels:
    pairs = zip(symbols.names.tolist(), symbols.named.tolist(), strict=True)
    names = Names.of(family_of_symbol(raw) if named else display_name(raw) for raw, named in pairs)
    return Labels(symbols.codes, names, roles=symbols.roles)


def namespaces_of(symbols: Names) -> Labels:
    """With a row for each symbol. Only those are demangled that do not spell their namespace."""
    spelled = _spelled_scopes(symbols)
    known = (spelled.lengths > 0) & ~is_rust(symbols)
    is_go = symbols.startswith(b"runtime.").sum() >= _FEWEST_OF_GO_RUNTIME
    others = Names.of(_namespace(raw, is_go) for raw in symbols.take(~known).tolist())
    codes, names = spelled.replaced(np.flatnonzero(~known), others).unique()
    return Labels(codes, names.packed()).pooling(GLOBAL_NAMESPACE)


def family_of_symbol(raw: bytes) -> str:
    name = display_name(raw)
    return _SWIFT_SPECIALIZED.sub("", name) if raw.startswith(SWIFT_PREFIXES) else family_of(name)


def _spelled_scopes(symbols: Names) -> Names:
    """Most C++ names start with their namespace, and start in few ways. Empty for the others."""
    codes, heads = Names(symbols.blob, symbols.starts, symbols.lengths.clip(0, _HEAD)).unique()
    matches = list(map(_ITANIUM_SCOPE.match, heads.tolist()))

    def having(*groups: str) -> Bools:
        return np.array([bool(own and own.lastgroup in groups) for own in matches], bool)[codes]

    skipped = ints([own.end() if own else 0 for own in matches])[codes]
    length = ints([int(own["length"] or 0) if own else 0 for own in matches])[codes]
    scopes = Names(symbols.blob, symbols.starts + skipped, length)
    scopes = scopes.only(skipped + length <= symbols.lengths)
    fixed = Names.of([_STD, GLOBAL_NAMESPACE, "(anonymous namespace)"])
    choices = [having("std", "std_alone"), having("global"), scopes.equals(_ANONYMOUS)]
    choice = np.select(choices, range(len(fixed)), -1)
    return scopes.replaced(np.flatnonzero(choice >= 0), fixed.take(choice[choice >= 0]))


def _namespace(raw: bytes, is_go: bool) -> str:
    name = display_name(raw)
    if crate := _RUST_CRATE.match(raw):
        return to_text(raw[crate.end() :][: int(crate[1][:4])])
    if _RUST_DEFAULT_METHOD.match(raw):
        return parts_of_impl(name).trait.partition("::")[0] or GLOBAL_NAMESPACE
    if raw.startswith(SWIFT_PREFIXES) and name != to_text(raw):
        return _swift_module(to_text(raw), name)
    if found := _OBJC_CLASS.match(name):
        owner = found[found.lastindex or 0]
        return _counted(_SWIFT_CLASS, owner) or owner
    if is_go and (package := _GO_PACKAGE.match(name)):
        return package[1].replace("%2e", ".")
    return namespace_of(name) if not name.isidentifier() else GLOBAL_NAMESPACE


def _swift_module(mangled: str, name: str) -> str:
    if found := _SWIFT_DECLARER.match(_SWIFT_SPECIALIZED.sub("", name)):
        return found[1] or found[2]
    qualified = _SWIFT_QUALIFIED.search(_SWIFT_SPECIALIZED.sub("", name))
    return _counted(_SWIFT_MODULE, mangled) or (qualified[1] if qualified else "Swift")


def _counted(pattern: re.Pattern[str], name: str) -> str:
    """The word whose length `pattern` finds at the start of the name, or nothing."""
    found = pattern.match(name)
    return name[found.end() :][: int(found[1][:4])] if found else ""
