"""Reading the [[budget]], [[forbid]] and [gate] tables, and the flags that stand in for them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from binheft.build.project import program_words
from binheft.config import Config, find_config, for_system
from binheft.gate.amounts import parse_amount, parse_bytes, parse_limit
from binheft.ledger.metrics import parse_metric
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import (
    BAN_KINDS,
    LIMITS,
    PLAIN_METRICS,
    RUN_METRICS,
    Amount,
    Ban,
    Budget,
    Rules,
)
from binheft.model.names import to_text
from binheft.model.regions import Region
from binheft.model.size import Companions

_BUDGET_KEYS = (
    *("path", "command", "metric", *LIMITS, "total", "debug_file", "map"),
    *("capacity", "regions", "headroom"),
)
_BAN_KEYS = ("path", *BAN_KINDS, "level", "reason")
_GATE_KEYS = ("baseline", "allow_waivers", "headroom", "runs", "regions")
_REGION_KEYS = ("name", "origin", "length")


def gather_rules(
    config: Path | None = None,
    files: Sequence[Path] = (),
    limits: Mapping[str, Sequence[str]] | None = None,
    forbid: Sequence[str] = (),
    baseline: Path | None = None,
) -> Rules:
    """Those of the config and of flags. Files with rules as flags ignore a config not named."""
    budgets, bans = flag_budgets(limits or {}), flag_bans(forbid)
    found = None if files and (budgets or bans) and not config else find_config(config)
    rules = read_rules(found) if found else Rules()
    rules = replace(
        rules,
        budgets=rules.budgets + budgets,
        bans=rules.bans + bans,
        baseline=baseline or rules.baseline,
    )
    if not rules.budgets and not rules.bans:
        problem = f"{found.path}: has no budgets" if found else "no binheft.toml is here"
        raise BinheftError(f"{problem}; run 'binheft init FILE', or give FILE --max METRIC=SIZE")
    return rules


def read_rules(config: Config) -> Rules:
    table = config.checked("[gate]", config.tables.get("gate", {}), _GATE_KEYS)
    rules = Rules(
        budgets=tuple(_budget(config, *entry) for entry in _entries(config, "budget")),
        bans=tuple(ban for entry in _entries(config, "forbid") for ban in _bans(config, *entry)),
        config=config.path,
        baseline=_path(config, "[gate]", table, "baseline"),
        regions=_regions(config, "[gate]", table),
        allow_waivers=config.switch("[gate] allow_waivers", table.get("allow_waivers", False)),
    )
    runs = config.runs("[gate] runs", table.get("runs", rules.runs))
    headroom = _headroom(config, "[gate]", table)
    return replace(rules, runs=runs, headroom=rules.headroom if headroom is None else headroom)


def flag_budgets(limits: Mapping[str, Sequence[str]]) -> tuple[Budget, ...]:
    """`limits` has the METRIC=SIZE of each use of a flag, by one of LIMITS."""
    by_metric: dict[str, dict[str, Amount]] = {}
    flags: dict[str, str] = {}
    for limit, values in limits.items():
        flag = f"--{limit.replace('_', '-')}"
        for typed in map(_as_in_a_binary, values):
            with about(f"{flag} {typed}"):
                name, equals, amount = typed.rpartition("=")
                if not equals:
                    raise BinheftError("write METRIC=SIZE, such as rodata=85k")
                metric = parse_metric(name, PLAIN_METRICS)
                if limit in by_metric.setdefault(metric, {}):
                    raise BinheftError(f"{metric} has this limit already")
                by_metric[metric][limit] = parse_limit(limit, metric, amount)
            flags.setdefault(metric, f"{flag} {typed}")
    return tuple(Budget(flags[metric], metric, found) for metric, found in by_metric.items())


def flag_bans(values: Sequence[str]) -> tuple[Ban, ...]:
    bans = []
    for typed in map(_as_in_a_binary, values):
        kind, _, name = typed.partition("=")
        kind = kind.strip().lower().replace("-", "_")
        if not name:
            raise BinheftError(f"--forbid {typed}: write KIND=PATTERN, such as import=malloc")
        if kind not in BAN_KINDS:
            raise BinheftError(f"--forbid {typed}: unknown kind; {suggestion(kind, BAN_KINDS)}")
        bans.append(Ban(f"--forbid {typed}", kind, _banned(f"--forbid {typed}", kind, name)))
    return tuple(bans)


def _banned(where: str, kind: str, name: str) -> str:
    if kind == "alignment_below":
        with about(where):
            parse_bytes(name)
    if kind != "string" and not name.strip():
        raise BinheftError(f"{where}: forbids nothing; the name of the {kind} is empty")
    return name if kind == "string" else name.strip()


def _as_in_a_binary(typed: str) -> str:
    """In an ASCII locale, a flag's other letters arrive as escapes, which no name would match."""
    return to_text(typed.encode(errors="surrogateescape"))


@contextmanager
def about(where: str) -> Iterator[None]:
    """Put the rule that an error concerns in front of it."""
    try:
        yield
    except BinheftError as error:
        raise BinheftError(f"{where}: {error}", error.detail) from error


def _entries(config: Config, name: str) -> list[tuple[str, object]]:
    value = config.tables.get(name, [])
    tables = value if isinstance(value, list) else [value]
    return [(f"[[{name}]] {number}", table) for number, table in enumerate(tables, 1)]


def _budget(config: Config, where: str, typed: object) -> Budget:
    table = config.checked(where, typed, _BUDGET_KEYS)
    if "metric" not in table:
        raise config.error(where, '\'metric\' is missing; try "file", "vm" or "rodata"')
    name = _text(config, where, table, "metric")
    with about(f"{config.path}: {where}"):
        metric = parse_metric(name, PLAIN_METRICS)
    limits = {}
    for limit in LIMITS:
        if limit in table:
            with about(f"{config.path}: {where} {limit}"):
                limits[limit] = parse_limit(limit, metric, table[limit], "capacity" in table)
    if not limits:
        raise config.error(where, f"has no limit; add one of {', '.join(LIMITS)}")
    if "command" in table and "path" in table:
        raise config.error(where, "takes 'path' or 'command', not both")
    if "command" in table and metric not in RUN_METRICS:
        raise config.error(where, f"a command has no {metric}; {suggestion(metric, RUN_METRICS)}")
    total = config.switch(f"{where} total", table.get("total", False))
    if total and metric in RUN_METRICS:
        raise config.error(where, f"{metric} cannot be totalled; measure a 'command' instead")
    return Budget(
        f"{config.path}: {where}",
        metric,
        limits,
        _patterns(config, where, table),
        _command(config, f"{where} command", table["command"]) if "command" in table else (),
        total,
        Companions(_path(config, where, table, "debug_file"), _path(config, where, table, "map")),
        _bytes(config, where, table, "capacity") if "capacity" in table else None,
        _regions(config, where, table),
        _headroom(config, where, table),
    )


def _headroom(config: Config, where: str, table: dict[str, Any]) -> Amount | None:
    with about(f"{config.path}: {where} headroom"):
        return parse_amount(table["headroom"]) if "headroom" in table else None


def _regions(config: Config, where: str, table: dict[str, Any]) -> tuple[Region, ...]:
    """As the MEMORY command of a linker script has them."""
    where, listed = f"{where} regions", table.get("regions", [])
    regions = []
    for typed in listed if isinstance(listed, list) else [listed]:
        entry = config.checked(where, typed, _REGION_KEYS)
        if absent := [key for key in _REGION_KEYS if key not in entry]:
            raise config.error(
                where, f"'{absent[0]}' is missing; each has a name, origin and length"
            )
        origin, length = (_bytes(config, where, entry, key) for key in ("origin", "length"))
        regions.append(Region(_text(config, where, entry, "name"), origin, length))
    return tuple(regions)


def _bytes(config: Config, where: str, table: dict[str, Any], key: str) -> int:
    with about(f"{config.path}: {where} {key}"):
        return parse_bytes(table[key])


def _bans(config: Config, where: str, typed: object) -> list[Ban]:
    table = config.checked(where, typed, _BAN_KEYS)
    if type(table.get("alignment_below")) is int:
        table["alignment_below"] = str(table["alignment_below"])
    level = _text(config, where, table, "level").strip().lower() or "fail"
    if level not in ("warn", "fail"):
        raise config.error(where, f"unknown level '{level}'; {suggestion(level, ('warn', 'fail'))}")
    bans = [
        Ban(
            f"{config.path}: {where}",
            kind,
            _banned(f"{config.path}: {where}", kind, name),
            _patterns(config, where, table),
            "warn" if level == "warn" else "fail",
            _text(config, where, table, "reason"),
        )
        for kind in BAN_KINDS
        for name in config.texts(f"{where} {kind}", table.get(kind, []))
    ]
    if not bans or not all(ban.name for ban in bans):
        raise config.error(where, f"forbids nothing; give a name to one of {', '.join(BAN_KINDS)}")
    return bans


def _command(config: Config, where: str, value: object) -> tuple[str, ...]:
    return program_words(config, where, config.command(where, value))


def _patterns(config: Config, where: str, table: dict[str, Any]) -> tuple[str, ...]:
    if "path" not in table:
        return ()
    texts = config.texts(f"{where} path", table["path"])
    with about(f"{config.path}: {where} path"):
        patterns = tuple(map(_portable, texts))
    if not patterns or not all(patterns):
        raise config.error(f"{where} path", "is empty")
    return patterns


def _path(config: Config, where: str, table: dict[str, Any], key: str) -> Path | None:
    text = _text(config, where, table, key)
    with about(f"{config.path}: {where} {key}"):
        return config.path.parent / _portable(text) if text.strip() else None


def _portable(path: str) -> str:
    if any(character in path for character in "\b\t\n\f\r"):
        raise BinheftError(f"TOML read a backslash in '{path}' as an escape; write / in paths")
    return os.path.expanduser(for_system(path).strip().replace("\\", "/"))


def _text(config: Config, where: str, table: dict[str, Any], key: str) -> str:
    return config.text(f"{where} {key}", table.get(key, ""))
