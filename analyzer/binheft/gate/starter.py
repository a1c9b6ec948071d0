"""The first config of a project, from today's sizes."""

import glob
import itertools
import json
import os
import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from binheft.build.commands import silent
from binheft.config import read_config
from binheft.files import write_atomically
from binheft.gate.amounts import with_headroom, written
from binheft.gate.figures import figure
from binheft.gate.paths import distinct_files, expand, relative_path
from binheft.gate.record import snapshot_of_build
from binheft.gate.running import Runner
from binheft.gate.targets import Build, Target
from binheft.ledger.load import is_snapshot
from binheft.ledger.metrics import shares
from binheft.ledger.snapshot import write_snapshot
from binheft.model.errors import BinheftError
from binheft.model.gate import Amount, ConfigChange, LimitChange, Rules
from binheft.model.size import Companions

_GROWTH = 16 << 10
_LEAST_HEADROOM = 64 << 10
_SHARE = Fraction(5, 100)
_MEANINGS = {
    "global_data": "Tables, strings and variables: rodata + data + bss + tls.",
    "code": "Machine code.",
    "file": "The size on disk.",
}
_SETTINGS = """\
# Size budgets. `binheft gate` checks them, and `binheft gate --update` moves them to today's sizes.
# Paths start from this file's folder, and may hold * and **.

[{prefix}gate]
# What growth is measured from. Commit it, or give --baseline in CI.
baseline = "{baseline}"
# The room that --update leaves above today's size.
headroom = {headroom}
# Let a commit that ends with `Binary-Size: reason` pass max_growth. It never passes max.
allow_waivers = true
"""
_BUDGET = """
# {meaning}
[[{prefix}budget]]
path = {path}
metric = "{metric}"
max = {max}
max_growth = {growth}
"""
_MORE = """
# Other metrics: vm, rodata, section:NAME, namespace:NAME, library:NAME, exported_symbols,
# static_initializers, doc_strings, rss, private, heap_peak. `warn` and `warn_growth` only warn.
#
# [[{prefix}forbid]]
# import = ["printf", "__assert_fail"]
# string = "/home/*"
"""


def write_starter(files: Sequence[Path], config: Path, companions: Companions) -> ConfigChange:
    """Adds to a config that has other tables, and never to one that has budgets."""
    existing = config.read_bytes() if config.exists() else b""
    if existing and {"budget", "gate"} & read_config(config).tables.keys():
        raise BinheftError(f"{config}: has budgets already; 'binheft gate --update' moves them")
    baseline = _free_baseline(config.parent)
    build = Build()
    for path in distinct_files(files):
        if is_snapshot(path):
            raise BinheftError(f"{path}: is a snapshot; give the files that your build makes")
        build.add(path, companions, with_strings=True)

    smallest = min(
        figure(target, metric) for target in build.targets for metric in _metrics(target)
    )
    # `max` must lie well beyond `max_growth`, or a waiver would never be enough.
    headroom: Amount = _SHARE if smallest * _SHARE > _LEAST_HEADROOM else _LEAST_HEADROOM
    in_tool_table = config.name.lower() == "pyproject.toml" or re.search(
        rb"(?m)^\[+tool\.", existing
    )
    prefix = "tool.binheft." if in_tool_table else ""
    shown = '"5%"' if headroom is _SHARE else json.dumps(written(_LEAST_HEADROOM, "file"))
    text = _SETTINGS.format(prefix=prefix, baseline=baseline.name, headroom=shown)
    limits = []
    for target in build.targets:
        pattern = _pattern(target, config.parent)
        for metric in _metrics(target):
            value = figure(target, metric)
            limit = with_headroom(value, metric, headroom)
            limits.append(LimitChange(pattern, metric, "max", value, None, limit))
            limits.append(LimitChange(pattern, metric, "max_growth", value, None, _GROWTH))
            text += _BUDGET.format(
                meaning=_MEANINGS[metric],
                prefix=prefix,
                path=_quoted(pattern),
                metric=metric,
                max=json.dumps(written(limit, metric)),
                growth=json.dumps(written(_GROWTH, metric)),
            )
    text = ("\n\n" if existing else "") + text + _MORE.format(prefix=prefix)
    if b"\r\n" in existing:
        text = text.replace("\n", "\r\n")
    snapshot = snapshot_of_build(build.targets, {}, Runner(Rules(), silent), config.parent)
    write_snapshot(snapshot, baseline)
    write_atomically(config, existing.rstrip() + text.encode())
    notes = [
        f"{target.name} has no debug information, so a failure may not name the source file. "
        "Build with -g (CMake: RelWithDebInfo; Cargo: debug = true), then run 'binheft gate "
        "--update'."
        for target in build.targets
        if not target.is_package and not _names_source_files(target)
    ]
    return ConfigChange(config, True, tuple(limits), baseline, tuple(notes))


def _metrics(target: Target) -> list[str]:
    """Debug information moves with every edit and build folder, and is not what gets shipped."""
    has_debug = target.ledger.labels["section"].names.startswith(b".debug", b".zdebug").any()
    return [metric for metric in _MEANINGS if metric != "file" or not has_debug]


def _names_source_files(target: Target) -> bool:
    """Static symbols name theirs even without debug information, but are the smaller part."""
    ledger, units = target.ledger, target.ledger.labels["unit"]
    code = shares(ledger, "code")
    return bool(code[units.names.equals(b"[unknown unit]")[units.codes]].sum() == 0) or any(
        word in source for source in ledger.sources for word in ("DWARF", "PDB")
    )


def _pattern(target: Target, root: Path) -> str:
    """With `*` for a version in the file's name, if that still means this file alone."""
    assert target.file is not None
    path = relative_path(target.file, root)
    name = re.sub(r"(?<=[-.])\d+(?:\.\d+)+", "*", glob.escape(path.name))
    pattern = Path(glob.escape(str(path.parent)), name).as_posix()
    return (
        pattern
        if "*" in name and len(distinct_files(expand(pattern, root))) == 1
        else path.as_posix()
    )


def _quoted(pattern: str) -> str:
    """TOML is UTF-8, so `?` stands for each byte of a name that is not."""
    text = pattern.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def _free_baseline(folder: Path) -> Path:
    """One that is there may be another config's, which would then stop seeing growth."""
    names = (f"baseline{f'-{number}' * (number > 1)}.binheft" for number in itertools.count(1))
    return next(folder / name for name in names if not os.path.lexists(folder / name))
