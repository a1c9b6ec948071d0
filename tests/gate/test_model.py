"""Over random trees, patterns and changes, the gate agrees with arithmetic on planted sizes."""

import json
import random
import re
import shutil
from contextlib import chdir
from pathlib import Path, PurePosixPath

import pytest

from tests.gate.driver import budget, cli, configure, with_table

SIZES = (1024, 4096, 20480, 51200)
FOLDERS = ("build", "build/core", "build/core/deep", "build/tests", "plugins")
NAMES = [f"lib{letter}.so" for letter in "abcdefgh"]
PATTERNS = ("build/**/*.so", "build/core/**/*.so", "build/*/*.so", "**/*.so", "build/core/lib?.so")
PATTERNS += tuple(f"{folder}/*.so" for folder in FOLDERS)
GROWTH, MOST = 10000, 60000


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("sizes")):
        return {size: with_table(f"{size}.so", size).resolve() for size in SIZES}


def matches(pattern, tree):
    expression = pattern.replace(".", r"\.").replace("?", "[^/]")
    expression = expression.replace("**/", "\0").replace("*", "[^/]*").replace("\0", "(.+/)?")
    return [path for path in tree if re.fullmatch(expression, path)]


def changed(tree, seeded):
    tree = dict(tree)
    for _ in range(seeded.randint(1, 3)):
        path, folder = PurePosixPath(seeded.choice(sorted(tree))), seeded.choice(FOLDERS)
        fresh = seeded.choice(NAMES)
        change = seeded.choice(["resize", "add", "delete", "move", "rename"])
        if change == "delete" and len(tree) > 1:
            del tree[str(path)]
        elif change == "move":
            tree[f"{folder}/{path.name}"] = tree.pop(str(path))
        elif change == "rename":
            tree[str(path.with_name(fresh))] = tree.pop(str(path))
        else:
            tree[f"{folder}/{fresh}" if change == "add" else str(path)] = seeded.choice(SIZES)
    return tree


def counterparts(old, new):
    """The same path; else the longest end of it that one free file on each side has."""
    if len(old) == len(new) == 1:
        return dict(zip(new, old, strict=True))
    pairs = {path: path for path in new if path in old}
    for depth in (3, 2, 1):
        ends = {path: path.split("/")[-depth:] for path in (*old, *new)}
        for path in new:
            later = [own for own in new if own not in pairs and ends[own] == ends[path]]
            earlier = [own for own in old if own not in pairs.values() and ends[own] == ends[path]]
            if later == [path] and len(earlier) == 1:
                pairs[path] = earlier[0]
    return pairs


def expected(rules, old, new):
    """The path, baseline, value and status of each check."""
    new = {path: new[path] for pattern, _ in rules for path in matches(pattern, new)}
    pairs = counterparts(old, new)
    for pattern, total in rules:
        now, then = matches(pattern, new), matches(pattern, old)
        sides = [(pattern, now, then)] if total else [(own, [own], [pairs.get(own)]) for own in now]
        for name, after, before in sides if now else [(pattern, [], [])]:
            if not after or not (pairs or (total and before)):
                yield name, None, None, "unknown"
                continue
            value, earlier = sum(map(new.get, after)), sum(old.get(own, 0) for own in before)
            fails = value > MOST or value - earlier > GROWTH
            yield name, earlier, value, "fail" if fails else "pass"


def plant(tree, libraries):
    for folder in ("build", "plugins"):
        shutil.rmtree(folder, ignore_errors=True)
    for path, size in tree.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(libraries[size], path)


def checks_of(*files):
    status, out, err = cli("gate", *files, "--baseline=old.binheft", "--format=json")
    assert out, err
    checks = json.loads(out)["budgets"]
    statuses = {own["status"] for own in checks}
    assert status == (2 if "unknown" in statuses else "fail" in statuses)
    return [(own["path"], own["baseline"], own["value"], own["status"]) for own in checks]


@pytest.mark.parametrize("seed", range(40))
def test_the_verdict_is_that_of_a_plain_model(libraries, seed):
    seeded = random.Random(seed)
    paths = [
        f"{seeded.choice(FOLDERS)}/{seeded.choice(NAMES)}" for _ in range(seeded.randint(1, 6))
    ]
    old = {path: seeded.choice(SIZES) for path in paths}
    new = changed(old, seeded)
    usable = [pattern for pattern in PATTERNS if matches(pattern, old)]
    patterns = [seeded.choice(usable), *seeded.sample(usable + list(PATTERNS[:3]), 2)]
    rules = [(pattern, seeded.random() < 0.5) for pattern in patterns]
    limits = {"max": MOST, "max_growth": GROWTH}
    configure("".join(budget(own, "rodata", total=total, **limits) for own, total in rules))

    plant(old, libraries)
    by_name = seeded.random() < 0.3
    assert cli("snapshot", *(old if by_name else ()), "--output=old.binheft").status == 0
    if not by_name:
        old = {path: old[path] for pattern in patterns for path in matches(pattern, old)}
    plant(new, libraries)
    whole = checks_of()
    assert sorted(whole, key=str) == sorted(expected(rules, old, new), key=str)

    alone = [path for pattern, total in rules if not total for path in matches(pattern, new)]
    if alone and all(status != "unknown" for *_, status in whole):
        file = seeded.choice(alone)
        totals = [pattern for pattern, total in rules if total and matches(pattern, [file])]
        assert set(checks_of(file)) == {own for own in whole if own[0] in (file, *totals)}
