"""Taking a demangled name apart: its scope, and its template without the arguments."""

import re
from typing import NamedTuple

from binheft.ledger.demangle import STUB_SUFFIXES

GLOBAL_NAMESPACE = "[global namespace]"

_STUBS = tuple(suffix.decode() for suffix in STUB_SUFFIXES)
_ANONYMOUS = re.compile(r"\(anonymous namespace\)|`anonymous namespace'")
_ANONYMOUS_MARK = "\0"
_ABOUT = re.compile(
    r"(?:(?:construction )?vtable|VTT|typeinfo(?: name)?|guard variable"
    r"|reference temporary(?: #\d+)?|thread-local (?:wrapper|initialization) routine"
    r"|TLS \w+ function) for "
    r"|(?:non-virtual|virtual|covariant return) thunk to "
)
_OPERATOR = r"(?<![\w])operator\b ?(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?|[^<(]*)"
# MSVC quotes the names that it makes up, such as `vftable'.
_MADE_UP = r"(?<=::)`[a-zA-Z][a-zA-Z ]*'"
_BRACKETS = re.compile(rf"{_OPERATOR}(?: (?=<))?|{_MADE_UP}|->|[<>()`'{{}}]")
_CLOSERS = {"<": ">", "(": ")", "`": "'", "{": "}"}
_PARAMETERS = re.compile(r"\(\)(?![ a-z&]*::)")
_FUNCTION_TYPE = re.compile(r"[\w *&]+ \(")
_RUST_PATH = re.compile(r"[&*<]*(?:mut |const |dyn )*(\w+(?:::\w+)+)")
_RUST_ARGUMENTS = re.compile(r"(?<=\w)<[^<>]*>")
# In the order in which they depend on each other. Any other crate may depend on them all.
_RUST_LIBRARY = ("core", "alloc", "std")


def outline(name: str) -> str:
    """The qualified name alone: no type, parameters or template arguments. `ns::Box<>::get`."""
    if name.endswith(_STUBS):
        target, at, suffix = name.rpartition("@")
        return _outline(target) + at + suffix
    return _outline(name)


def _outline(name: str) -> str:
    about = _ABOUT.match(name)
    prefix = about[0] if about else ""
    text = _emptied(_ANONYMOUS.sub(_ANONYMOUS_MARK, name[len(prefix) :]))
    text = text.removeprefix("decltype() ")
    # In `void (*table[4])(int)`, as MSVC writes it, the name is inside the first brackets.
    if (pointer := re.search(r"\((?:__\w+ )?\*(?:const |\*)*([\w:]+)", name)) and re.search(
        r" \(\)(?:\(\)|\[)", text
    ):
        return pointer[1]
    if parameters := _PARAMETERS.search(text):
        text = text[: parameters.start()]
    text = re.sub(r" `'$|\{\}$", "", re.sub(r"\(\)[ a-z&]*::", "()::", text))
    word = re.split(r"[ *&]", text.rstrip())[-1] or text
    readable = word.replace("\1", " ").replace("\2", "()").replace("\3", "*").replace("\4", "&")
    return prefix + readable.replace(_ANONYMOUS_MARK, "(anonymous namespace)")


def _emptied(text: str) -> str:
    """The text with nothing left inside its brackets."""
    kept: list[str] = []
    awaited: list[str] = []
    at = 0
    for match in _BRACKETS.finditer(text):
        token = match[0]
        if not awaited:
            kept.append(text[at : match.start()])
        at = match.end()
        if token in _CLOSERS:
            awaited.append(_CLOSERS[token])
            kept.append(token * (len(awaited) == 1))
        elif token in awaited[-1:]:
            awaited.pop()
            kept.append(token * (not awaited))
        elif not awaited:
            # An operator's own signs must not be taken for a type's or a parameter list.
            kept.append(token.rstrip().replace("()", "\2").translate({32: 1, 42: 3, 38: 4}))
    return "".join(kept) + text[at:] * (not awaited)


def scope_of(name: str) -> str:
    """All that encloses the name: `ns::Box` for `ns::Box<int>::get()`. Empty if nothing does."""
    if name.startswith("<"):
        # The code is from the crate of the type or of the trait: the one that can see both.
        return max(filter(None, parts_of_impl(name)), key=_rust_rank, default="")
    qualified = outline(name)
    if about := _ABOUT.match(qualified):
        is_type = about[0].startswith(("vtable", "VTT", "typeinfo", "construction"))
        is_type &= not _FUNCTION_TYPE.match(name, about.end())
        qualified = qualified[about.end() :] + "::" * is_type
    elif name.endswith("`RTTI Type Descriptor'"):
        qualified += "::"
    parts = qualified.partition("operator ")[0].replace("<>", "").split("::")[:-1]
    # A function's own statics and lambdas belong where the function does.
    local = next((i for i, part in enumerate(parts) if part.endswith(("()", "'"))), len(parts))
    return "::".join(parts[:local])


class Impl(NamedTuple):
    """The paths in Rust's `<Type as Trait>::f`; empty for one that belongs to no crate."""

    type: str
    trait: str


def parts_of_impl(name: str) -> Impl:
    inner, replaced = name[1:].replace("->", ""), 1
    while replaced:
        inner, replaced = _RUST_ARGUMENTS.subn("", inner)
    head = inner.partition(">::")[0]
    type_, _, trait = head.rpartition(" as ") if " as " in head else (head, "", "")
    paths = (_RUST_PATH.match(part) for part in (type_, trait))
    return Impl(*(found[1] if found else "" for found in paths))


def _rust_rank(path: str) -> int:
    crate = path.partition("::")[0]
    return _RUST_LIBRARY.index(crate) if crate in _RUST_LIBRARY else len(_RUST_LIBRARY)


def namespace_of(name: str) -> str:
    """The outermost namespace, class or crate."""
    return scope_of(name).partition("::")[0] or GLOBAL_NAMESPACE


def family_of(name: str) -> str:
    """One name for all of a template's instantiations. Any other name is its own family."""
    if "<" not in name:
        return name
    if name.startswith("<"):
        return re.sub(r"(?<=[\w:])<[^<>]*(?:<[^<>]*>[^<>]*)*>", "<>", name)
    qualified = outline(name)
    return qualified if "<>" in qualified else name
