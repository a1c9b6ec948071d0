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
from binheft.config import config_in, read_config
from binheft.files import write_atomically
from binheft.gate.amounts import written
from binheft.gate.bans import check_ban
from binheft.gate.fitting import HEADROOM, Fitted, fitting_budgets
from binheft.gate.paths import distinct_files, expand, relative_path
from binheft.gate.record import snapshot_of_build
from binheft.gate.running import Runner
from binheft.gate.targets import Build, Target
from binheft.ledger.load import is_package, is_snapshot
from binheft.ledger.metrics import shares
from binheft.ledger.snapshot import write_snapshot
from binheft.model.errors import BinheftError
from binheft.model.gate import Ban, ConfigChange, LimitChange, Rules
from binheft.model.image import Kind
from binheft.model.size import Companions

_MEANINGS = {
    "global_data": "Tables, strings and variables: rodata + data + bss + tls.",
    "code": "Machine code.",
    "stripped": "The file as it ships, with its unwind and linking tables.",
    "download": "The package itself, with every file in it.",
    "file": "The size on disk.",
    "flash": "What is stored: code, constants and the first values of variables.",
    "ram": "What is written: variables, and what is reserved for the stack and heap.",
    "region": "A share of what the linker script gives this region.",
}
_ANDROID_SUFFIXES = (".apk", ".aab", ".aar")
_SETTINGS = """\
# Size budgets. `binheft gate` checks them, and `binheft gate --update` moves them to today's sizes.
# Paths start from this file's folder, and may hold * and **.

[{prefix}gate]
# What growth is measured from. Commit it, or give --baseline in CI.
baseline = "{baseline}"
# The room that --update leaves above today's size.
headroom = "{headroom:.0%}"
# Let a commit that ends with `Binary-Size: reason` pass max_growth. It never passes max.
allow_waivers = true
"""
_ALIGNMENT = """
# Android needs 64-bit libraries to be linked with -Wl,-z,max-page-size=16384.
[[{prefix}forbid]]
path = {path}
alignment_below = "16 KiB"
level = "{level}"
"""
_MORE = """
# Other metrics: file, vm, rodata, download, section:NAME, namespace:NAME, library:NAME, gpu:NAME,
# exported_symbols, static_initializers, rss, heap_peak. `warn` and `warn_growth` only warn.
#
# [[{prefix}forbid]]
# import = ["printf", "__assert_fail"]
# string = "/home/*"
"""


def write_starter(
    files: Sequence[Path], config: Path | None, companions: Companions
) -> ConfigChange:
    """Adds to a config that has other tables, and never to one that has budgets."""
    if config is None:
        config = here.path if (here := config_in(Path())) else Path("binheft.toml")
    existing = config.read_bytes() if config.exists() else b""
    if existing and {"budget", "gate"} & read_config(config).tables.keys():
        raise BinheftError(f"{config}: has budgets already; 'binheft gate --update' moves them")
    if companions.map_file and len(distinct_files(files)) > 1:
        raise BinheftError("a map fits one file, not several")
    baseline = _free_baseline(config.parent)
    build = Build()
    for path in distinct_files(files):
        if is_snapshot(path):
            raise BinheftError(f"{path}: is a snapshot; give the files that your build makes")
        build.add(path, companions, True, with_download=path.is_file() and is_package(path))

    in_tool_table = config.name.lower() == "pyproject.toml" or re.search(
        rb"(?m)^\[+tool\.", existing
    )
    prefix = "tool.binheft." if in_tool_table else ""
    text = _SETTINGS.format(prefix=prefix, baseline=baseline.name, headroom=float(HEADROOM))
    limits: list[LimitChange] = []
    notes: list[str] = []
    for target in build.targets:
        pattern = _pattern(target, config.parent)
        for budget in fitting_budgets(target, notes):
            text += f"\n# {_MEANINGS[budget.metric.partition(':')[0]]}\n[[{prefix}budget]]\n"
            text += _keys(pattern, budget, companions, config.parent)
            limits += [
                LimitChange(pattern, budget.metric, key, budget.value, None, size)
                for key, size in budget.sizes().items()
            ]
        if target.name.lower().endswith(_ANDROID_SUFFIXES):
            text += _alignment_rule(target, prefix, pattern, notes)
    text = ("\n\n" if existing else "") + text + _MORE.format(prefix=prefix)
    if b"\r\n" in existing:
        text = text.replace("\n", "\r\n")
    snapshot = snapshot_of_build(build.targets, {}, Runner(Rules(), silent), config.parent)
    write_snapshot(snapshot, baseline)
    write_atomically(config, existing.rstrip() + text.encode())
    notes += [
        f"{target.name} has no debug information, so a failure may not name the source file. "
        "Add -g to the flags of this build (Cargo: debug = true), then run 'binheft gate --update'."
        for target in build.targets
        if not target.is_package and not _names_source_files(target)
    ]
    return ConfigChange(config, True, tuple(limits), baseline, tuple(notes))


def _keys(pattern: str, budget: Fitted, companions: Companions, root: Path) -> str:
    keys = {"path": _quoted(pattern), "metric": _quoted(budget.metric)}
    if companions.map_file:
        keys["map"] = _quoted(relative_path(companions.map_file, root).as_posix())
    for key, amount in budget.amounts.items():
        typed = (
            f"{amount * 100}%" if isinstance(amount, Fraction) else written(amount, budget.metric)
        )
        keys[key] = json.dumps(typed)
    return "".join(f"{key} = {value}\n" for key, value in keys.items())


def _alignment_rule(target: Target, prefix: str, pattern: str, notes: list[str]) -> str:
    """It only warns where it is broken already, so that the first run passes."""
    if not any(own.ledger.load_alignment for own in target.members):
        return ""
    check = check_ban(Ban("", "alignment_below", "16 KiB"), target)
    notes += [f"Android needs 16 KiB pages: {match.name}." for match in check.matches]
    level = "warn" if check.count else "fail"
    return _ALIGNMENT.format(prefix=prefix, path=_quoted(pattern), level=level)


def _names_source_files(target: Target) -> bool:
    """Static symbols name theirs even without debug information, but are the smaller part."""
    ledger, units = target.ledger, target.ledger.labels["unit"]
    code = shares(ledger, "code")
    return bool(code[~units.named[units.codes] & (ledger.kinds != Kind.PADDING)].sum() == 0) or any(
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
