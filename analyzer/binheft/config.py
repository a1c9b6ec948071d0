"""Finding and reading binheft.toml, or the [tool.binheft] table of pyproject.toml."""

import difflib
import os
import re
import sys
import tomllib
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from binheft.model.errors import BinheftError, suggestion
from binheft.model.memory import MAX_RUNS

TABLES = ("build", "experiment", "variant", "budget", "forbid", "gate")


@dataclass(frozen=True)
class Config:
    path: Path
    """Relative paths in the file start from its folder."""
    tables: dict[str, Any]

    def error(self, where: str, problem: str) -> BinheftError:
        return BinheftError(f"{self.path}: {where}: {problem}")

    def checked(self, where: str, table: object, known: Collection[str]) -> dict[str, Any]:
        """The table with its keys in their usual spelling. An unknown key is an error."""
        if not isinstance(table, Mapping):
            raise self.error(where, "must be a table of keys and values")
        result: dict[str, Any] = {}
        for typed, value in table.items():
            key = typed.lower().replace("-", "_")
            if key not in known:
                raise self.error(where, f"unknown key '{typed}'; {suggestion(key, known)}")
            if key in result:
                raise self.error(where, f"'{key}' is given twice")
            result[key] = value
        return result

    def text(self, where: str, value: object) -> str:
        if not isinstance(value, str) or "\0" in value:
            raise self.error(where, "must be a string, in quotes")
        return value

    def texts(self, where: str, value: object) -> tuple[str, ...]:
        """A string, or a list of them."""
        typed = value if isinstance(value, list) else [value]
        if not all(isinstance(text, str) and "\0" not in text for text in typed):
            raise self.error(where, "must be a string or a list of strings")
        return tuple(map(str, typed))

    def command(self, where: str, value: object) -> str | tuple[str, ...]:
        """A line, or a list of words."""
        words = tuple(map(for_system, self.texts(where, value)))
        if not words or not words[0].strip():
            raise self.error(where, "is empty")
        return words if isinstance(value, list) else words[0]

    def switch(self, where: str, value: object) -> bool:
        if not isinstance(value, bool):
            raise self.error(where, "must be true or false, without quotes")
        return value

    def runs(self, where: str, value: object) -> int:
        if type(value) is not int or not 1 <= value <= MAX_RUNS:
            raise self.error(where, f"must be a whole number from 1 to {MAX_RUNS}, without quotes")
        return value


def for_system(text: str) -> str:
    """A path or a command's word. In an ASCII locale, Python holds its bytes as escapes."""
    return os.fsdecode(text.encode()) if sys.getfilesystemencoding() == "ascii" else text


def read_config(path: Path) -> Config:
    document = _read_toml(path)
    config, tools = Config(path, {}), document.get("tool", {})
    is_pyproject = path.name.lower() == "pyproject.toml"
    if not isinstance(tools, dict) or not (tools or is_pyproject):
        return Config(path, config.checked("top level", document, TABLES))
    # A table in the wrong place would be a budget that nothing checks.
    ours = ("budget", "forbid", "gate") if is_pyproject else TABLES
    if stray := [name for name in document if name.lower() in ours]:
        raise config.error(stray[0], f"in this file its name is 'tool.binheft.{stray[0].lower()}'")
    for name in tools:
        if name != "binheft" and difflib.get_close_matches(name.lower(), ["binheft"], cutoff=0.85):
            raise config.error(f"tool.{name}", "did you mean 'tool.binheft'?")
    return Config(path, config.checked("tool.binheft", tools.get("binheft", {}), TABLES))


def find_config(chosen: Path | None) -> Config | None:
    """The chosen file, else the nearest config from the current folder up to the git root."""
    if chosen is not None:
        return read_config(chosen)
    here = Path.cwd()
    for depth, folder in enumerate([here, *here.parents]):
        if config := config_in(Path(*[".."] * depth)):
            return config
        if (folder / ".git").exists():
            break
    return None


def config_in(folder: Path) -> Config | None:
    own, shared = folder / "binheft.toml", folder / "pyproject.toml"
    # A pyproject.toml that never mentions us is not ours to find fault with.
    mentions_us = shared.is_file() and b"binheft" in shared.read_bytes().lower()
    config = read_config(shared) if mentions_us else None
    if config is None or not config.tables:
        return read_config(own) if own.is_file() else None
    if own.is_file():
        raise BinheftError(f"{own} and {shared} both configure binheft; keep one, or give --config")
    return config


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BinheftError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BinheftError(f"{path}: is not UTF-8, which TOML requires; save it so") from error
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BinheftError(f"{path}: is not valid TOML: {error}{_advice(text, error)}") from error


def _advice(text: str, error: Exception) -> str:
    """For the slips that the parser's own words do not explain."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1].partition("#")[0]
    if odd := re.search(r"[\xa0\u200b\u2018-\u201f\ufeff]", line):
        return f"; that line has a {unicodedata.name(odd[0]).lower()}: retype it"
    if "\\" in line:
        return "; write / in paths, or use single quotes"
    if value := re.fullmatch(r"[\w\s-]+= *([\w.][\w .,%/*:-]{0,80})", line):
        return f'; put the value in quotes: "{value[1].strip()}"'
    return ""
