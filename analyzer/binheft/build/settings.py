"""The [experiment] and [[variant]] tables of binheft.toml."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from binheft.build.commands import Command
from binheft.build.project import read_environment
from binheft.config import Config, for_system
from binheft.levers.toolchain import Flags

MAX_VARIANTS = 32


@dataclass(frozen=True)
class VariantSettings:
    name: str
    flags: Flags
    environment: Mapping[str, str] = field(default_factory=dict)
    command: Command | None = None


@dataclass(frozen=True)
class Settings:
    toolchain: str | None
    target: str | None
    no_docs: str | None
    """The macro that compiles the project's doc strings out."""
    checkpoint: str | None
    runs: int | None
    heap: bool
    variants: tuple[VariantSettings, ...]


def read_settings(config: Config) -> Settings:
    known = ("toolchain", "target", "no_docs", "checkpoint", "runs", "heap")
    table = config.checked("[experiment]", config.tables.get("experiment", {}), known)
    toolchain, target, no_docs, checkpoint = (_text(config, table, key) for key in known[:4])
    no_docs = no_docs and re.sub("^[-/]D *", "", no_docs)
    if no_docs is not None and not re.fullmatch(r"[A-Za-z_]\w*(=[\w.]+)?", no_docs, re.ASCII):
        raise config.error("[experiment] no_docs", "must name a macro, such as NO_DOC_STRINGS")
    runs = config.runs("[experiment] runs", table["runs"]) if "runs" in table else None
    heap = config.switch("[experiment] heap", table.get("heap", True))
    variants = _read_variants(config)
    if variants and no_docs:
        raise config.error(
            "[experiment] no_docs",
            f'has no effect beside [[variant]] tables; give one of them cflags = "-D{no_docs}"',
        )
    return Settings(
        toolchain, target, no_docs, checkpoint and for_system(checkpoint), runs, heap, variants
    )


def _text(config: Config, table: dict[str, Any], key: str) -> str | None:
    if key not in table:
        return None
    if text := config.text(f"[experiment] {key}", table[key]).strip():
        return text
    raise config.error(f"[experiment] {key}", "is empty")


def _read_variants(config: Config) -> tuple[VariantSettings, ...]:
    if "variant" not in config.tables:
        return ()
    tables = config.tables["variant"]
    if not isinstance(tables, list):
        raise config.error("[variant]", "needs double brackets: [[variant]]")
    if not 2 <= len(tables) <= MAX_VARIANTS:
        raise config.error(
            "[[variant]]", f"give from 2 to {MAX_VARIANTS}; the first is the baseline"
        )
    variants: dict[str, VariantSettings] = {}
    for number, typed in enumerate(tables, 1):
        where = f"[[variant]] {number}"
        table = config.checked(where, typed, ("name", "cflags", "ldflags", "env", "command"))
        name = table.get("name")
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise config.error(where, "needs a 'name', a string of one line")
        if name in variants:
            raise config.error(where, f"the name '{name}' is taken by an earlier variant")
        compile, link = (
            tuple(map(for_system, config.texts(f"{where} {key}", table.get(key, []))))
            for key in ("cflags", "ldflags")
        )
        command = table.get("command")
        variants[name] = VariantSettings(
            name,
            Flags(compile, link),
            read_environment(config, f"{where} env", table.get("env", {})),
            None if command is None else config.command(f"{where} command", command),
        )
    return tuple(variants.values())
