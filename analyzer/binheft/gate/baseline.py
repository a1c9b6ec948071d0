"""Which file of the baseline is which file of today.

Both sides are first given paths from the config's folder. They are then paired as wholes, with the
files that a rule is about though they were not given, so that naming a file changes nothing.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from binheft.gate.paths import is_match, relative_path, shapes_of
from binheft.gate.selection import Selection, by_end_of_path, rules_about_files
from binheft.gate.targets import Build, Target
from binheft.ledger.load import is_package
from binheft.ledger.pairing import pair_paths
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import Budget, Rules
from binheft.model.ledger import Lack
from binheft.model.snapshot import Artifact

Place = PurePosixPath


class Baseline:
    def __init__(self, build: Build, today: Selection, rules: Rules) -> None:
        self.build, self._today, self._root = build, today, rules.root
        self._patterns = [own for rule in rules_about_files(rules) for own in rule.patterns]
        self._new = self._places(today.build)
        self._old = self._places(build)
        ungiven = {self._place_of(path): is_package(path) for path in today.ungiven}
        kinds = ungiven | {place: own.is_package for own, place in self._new.items()}
        self._binaries = [place for place in kinds if not kinds[place]]
        self._packages = [place for place in kinds if kinds[place]]
        self._is_placed = self._is_from_root() or self._move_to_today()
        found = self._paired_binaries() | self._paired_packages()
        self._shares_a_file = bool(found)
        self._of_ungiven = {found[place] for place in found.keys() - set(self._new.values())}
        self.pairs = {own: found[place] for own, place in self._new.items() if place in found}

    def earlier(self, budget: Budget, targets: Sequence[Target]) -> list[Target]:
        """Their counterparts; for a total, what its own paths match in the baseline."""
        counterparts = {own: self.pairs[own] for own in targets if own in self.pairs}
        matched = self._matched(budget, targets) if budget.total else []
        # A new library beside known ones is growth, but a baseline with none is the wrong one.
        is_empty = not self.build.targets and not self.build.commands
        if not (self._shares_a_file or is_empty or matched):
            names = [own.name for own in self.build.members]
            hint = suggestion(targets[0].name, names) if names else "it holds no binary"
            raise BinheftError(f"the baseline has nothing like {targets[0].name}; {hint}")
        if not budget.total:
            return list(counterparts.values())
        if budget.patterns and self._shares_a_file and not self._is_placed:
            raise BinheftError(
                "the baseline does not show which folders its files were in, as a total needs; "
                "make it with 'binheft snapshot' and no FILE"
            )
        # A file with a new version in its name was there before. One that moved in was not.
        renamed = [
            old
            for new, old in counterparts.items()
            if not budget.patterns or self._old[old].parent == self._new[new].parent
        ]
        chosen = list(dict.fromkeys([*matched, *renamed]))
        packages = [self._old[own] for own in chosen if own.is_package]
        return [own for own in chosen if not any(map(self._old[own].parents.count, packages))]

    def unpaired(self) -> tuple[list[Target], list[Target]]:
        """Its files that today's build lacks: those that are still on disk, and the others."""
        kept = {own for old in self.pairs.values() for own in (old, *old.members)}
        left = [own for own in self.build.targets if kept.isdisjoint([own, *own.members])]
        there = [own for own in left if self._is_still_there(own)]
        return there, [own for own in left if own not in there]

    def _matched(self, budget: Budget, targets: Sequence[Target]) -> list[Target]:
        if not budget.patterns:
            paired = set(self.pairs.values())
            whole = self.build.targets if targets[0].is_package else self.build.members
            gone = [own for own in whole if paired.isdisjoint([own, *own.members])]
            return [own for own in gone if self._shares_a_file and not self._is_still_there(own)]
        packages = any(target.is_package for target in targets)
        pools = [self.build.targets] * packages + [self.build.members]
        exact = {}
        for pattern in self._patterns:
            shapes = shapes_of(pattern, self._root)
            found = (
                [own for own in pool if is_match(shapes, str(self._old[own]))] for pool in pools
            )
            exact[pattern] = next(filter(None, found), [])
        matches = exact | by_end_of_path(self._today.loose, self.build, self._root, exact)
        return [own for pattern in budget.patterns for own in matches[pattern]]

    def _is_still_there(self, old: Target) -> bool:
        return old in self._of_ungiven or (self._root / self._old[old]).exists()

    def _place_of(self, file: Path) -> Place:
        return Place(relative_path(file, self._root).as_posix())

    def _places(self, build: Build) -> dict[Target, Place]:
        places: dict[Target, Place] = {}
        for target in build.targets:
            place = self._place_of(target.file) if target.file else Place(target.recorded_path)
            inner = (place / binary.member for binary in target.artifact.binaries)
            places |= {target: place, **dict(zip(target.members, inner, strict=True))}
        return places

    def _is_from_root(self) -> bool:
        """Whether the baseline is a snapshot of files that lay where today's do."""
        if self.build.is_live:
            return False
        named = [shapes_of(pattern, self._root) for pattern in self._patterns]
        named = [shapes for shapes in named if shapes and not set("*?[") & set(shapes[0])]
        today = {*self._binaries, *self._packages}
        return any(
            place in today or any(is_match(shapes, str(place)) for shapes in named)
            for place in self._old.values()
        )

    def _move_to_today(self) -> bool:
        """Most pairs agree on which of today's folders the baseline's own stands for."""
        binaries = [self._old[own] for own in self.build.members]
        votes: Counter[tuple[Place, Place]] = Counter()
        for place, old in (self._paired_binaries() | self._paired_whole_packages()).items():
            before, after = self._old[old].parent, place.parent
            while before.name and before.name == after.name:
                before, after = before.parent, after.parent
            if all(own.is_relative_to(before) for own in binaries):
                votes[before, after] += 1
        ranked = votes.most_common(2)
        if not ranked or ranked[0][1] == sum(count for _, count in ranked[1:]):
            return False
        before, after = ranked[0][0]
        for own, place in self._old.items():
            if place.is_relative_to(before):
                self._old[own] = after / place.relative_to(before)
        return True

    def _paired_binaries(self) -> dict[Place, Target]:
        old = {self._old[own]: own for own in self.build.members}
        pairs = _paired(old, self._binaries)
        # One file on each side has been renamed, and so has one that is given as the baseline.
        is_one_file = self.build.is_live and self.build.members == self.build.targets
        given = [self._new[own] for own in self._today.build.members]
        new = list(dict.fromkeys(given)) if is_one_file else self._binaries
        return dict(zip(new, old.values(), strict=True)) if len(old) == len(new) == 1 else pairs

    def _paired_whole_packages(self) -> dict[Place, Target]:
        old = {self._old[own]: own for own in self.build.targets if own.is_package}
        return _paired(old, self._packages)

    def _paired_packages(self) -> dict[Place, Target]:
        pairs = self._paired_whole_packages()
        old = [own for own in self.build.targets if own.is_package]
        for place in set(self._packages) - pairs.keys():
            is_alone = len(self._packages) == 1
            if is_alone and len(old) == 1 and self._old[old[0]] not in place.parents:
                pairs[place] = old[0]
            elif package := self._gathered(place):
                pairs[place] = package
        return pairs

    def _gathered(self, folder: Place) -> Target | None:
        """The baseline's binaries in a folder, as the package that it is today."""
        inside = {
            str(self._old[own].relative_to(folder)): own
            for own in self.build.members
            if folder in self._old[own].parents
        }
        if not inside:
            return None
        binaries = [replace(own.artifact.binaries[0], member=name) for name, own in inside.items()]
        package = Target(Artifact(str(folder), tuple(binaries)))
        self._old[package] = folder
        return package


def _paired(old: Mapping[Place, Target], new: Sequence[Place]) -> dict[Place, Target]:
    paths = pair_paths(list(map(str, old)), list(map(str, new)))
    return {Place(after): old[Place(before)] for after, before in paths.items()}


def differences(target: Target, old: Target) -> Iterator[str]:
    """Causes of a change in size that are not in the source."""
    if target.file and old.file and target.file.samefile(old.file):
        yield f"{target.name} is its own baseline, so it cannot show growth."
    if target.name.rpartition("/")[2] != old.name.rpartition("/")[2]:
        yield f"{target.name} is compared with the baseline's {old.name}."
    for what in ("format", "architecture", "compiler"):
        before, after = getattr(old.ledger, what), getattr(target.ledger, what)
        if before and after and before != after:
            yield (
                f"The {what} of {target.name} changed since the baseline, from {before} to "
                f"{after}. Sizes move with it: make a new baseline."
            )
    if old.ledger.account < target.ledger.account:
        yield (
            "The baseline is from an earlier binheft, so growth is sorted into code and data as "
            "that did, and its causes are less exact. Make a new baseline."
        )
    if Lack.SYMBOLS in old.ledger.lacks ^ target.ledger.lacks:
        which = "the baseline" if Lack.SYMBOLS in old.ledger.lacks else "this build"
        yield f"{target.name} is stripped in {which} only, so its symbols do not compare."
