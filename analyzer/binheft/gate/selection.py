"""Finding the files that each rule is about."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from binheft.gate.evidence import doubtful_files
from binheft.gate.paths import distinct_files, expand, is_match, no_match, shapes_of
from binheft.gate.targets import Build, Target, companions_for, targets_at
from binheft.ledger.pairing import pair_paths
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import Budget, Rule, Rules
from binheft.model.size import Companions


@dataclass
class Selection:
    build: Build = field(default_factory=Build)
    targets: dict[Rule, list[Target]] = field(default_factory=dict)
    """For each rule about files that applies."""
    lacking: dict[Rule, list[str]] = field(default_factory=dict)
    """Why some of a rule's files cannot be had."""
    skipped: list[Rule] = field(default_factory=list)
    """The rules that are about none of the files that were given."""
    partial: list[Rule] = field(default_factory=list)
    """The rules that are also about files that were not given."""
    ungiven: list[Path] = field(default_factory=list)
    """The other files that a rule's path matches on disk."""
    loose: set[str] = field(default_factory=set)
    """The patterns that met their files by the end of a path, and not by where they are."""

    def lacks(self, rule: Rule, reason: str) -> None:
        self.lacking.setdefault(rule, []).append(reason)


def select(
    rules: Rules, files: Sequence[Path], companions: Companions, with_strings: bool
) -> Selection:
    """The rules apply to `files`, or without any to what their paths match on disk."""
    selector = _Selector(rules, companions, with_strings)
    return selector.given(files) if files else selector.from_disk()


def rules_about_files(rules: Rules) -> list[Rule]:
    return [*(budget for budget in rules.budgets if not budget.command), *rules.bans]


def wants_download(rules: Rules) -> bool:
    return any(budget.metric == "download" for budget in rules.budgets)


def by_end_of_path(
    patterns: Collection[str], build: Build, root: Path, exact: Mapping[str, list[Target]]
) -> dict[str, list[Target]]:
    """Each pattern's `exact` matches; failing those, what agrees with the most of its end."""
    # x86/libfoo.so, which has a budget of its own, is not meant by that of arm/libfoo.so.
    placed = {own for found in exact.values() for own in found}
    targets = [own for own in build.targets if own not in placed]
    members = [own for own in build.members if own not in placed and own not in build.targets]
    # A snapshot keeps the folders that tell its files apart, so those must agree.
    movable = [own for own in targets if own.file]

    def candidates(shapes: tuple[str, ...]) -> Iterator[list[Target]]:
        for dropped in range(len(shapes)):
            end, anywhere = shapes[dropped:], ("**", *shapes[dropped:])
            tried = [(end, targets), (anywhere, movable if dropped else targets)]
            for wanted, pool in (*tried, (anywhere, members)):
                yield [own for own in pool if is_match(wanted, own.name, hidden=True)]

    return {
        pattern: exact.get(pattern) or next(filter(None, candidates(shapes_of(pattern, root))), [])
        for pattern in patterns
    }


class _Selector:
    def __init__(self, rules: Rules, companions: Companions, with_strings: bool) -> None:
        self.rules, self.companions, self.with_strings = rules, companions, with_strings
        self.about_files = rules_about_files(rules)
        patterns = (pattern for rule in self.about_files for pattern in rule.patterns)
        self.on_disk = {pattern: expand(pattern, rules.root) for pattern in patterns}
        self.selection = Selection()
        self.unreadable: dict[str, str] = {}

    def from_disk(self) -> Selection:
        if self.about_files and not self.on_disk:
            where = self.about_files[0].where
            raise BinheftError(f"{where}: names no file; add 'path', or give a FILE")
        self._read([path for found in self.on_disk.values() for path in found])
        for rule in self.about_files:
            for pattern in rule.patterns:
                if not self.on_disk[pattern]:
                    self.selection.lacks(rule, no_match(pattern, self.rules.root))
            patterns = rule.patterns or self.on_disk
            self._take(rule, [path for own in patterns for path in self.on_disk[own]], [])
        return self.selection

    def given(self, files: Sequence[Path]) -> Selection:
        selection, build = self.selection, self.selection.build
        for path in distinct_files(files):
            self._add(path)
        given = list(build.targets)
        self._read_within_folders()
        exact = self._exact()
        matches = by_end_of_path(self.on_disk, build, self.rules.root, exact)
        selection.loose = {pattern for pattern in matches if matches[pattern] != exact[pattern]}
        ungiven = self._ungiven(matches)
        selection.ungiven = distinct_files([path for found in ungiven.values() for path in found])
        totals = {}
        for rule in self.about_files:
            for pattern in rule.patterns:
                # Someone who names one of several binaries means to check that one.
                if not matches[pattern] and not ungiven[pattern]:
                    selection.lacks(rule, _no_match(pattern, build))
                for reason in self._skipped_like(pattern, matches[pattern]):
                    selection.lacks(rule, reason)
            found = [own for pattern in rule.patterns for own in matches[pattern]]
            found = list(dict.fromkeys(found)) if rule.patterns else given
            rest = [path for pattern in rule.patterns for path in ungiven[pattern]]
            if found and rest:
                selection.partial.append(rule)
            if found and rest and isinstance(rule, Budget) and rule.total:
                totals[rule] = found, rest
            elif found:
                selection.targets[rule] = found
            elif not rule.patterns:
                selection.lacks(rule, "is about files, and the snapshot holds none")
            elif rule not in selection.lacking:
                selection.skipped.append(rule)
        self._require_rules_for(given)
        # Part of a total would pass too easily.
        for rule, (found, rest) in totals.items():
            self._read(rest)
            self._take(rule, rest, found)
        return selection

    def _add(self, path: Path) -> None:
        companions = companions_for(path, self.rules, self.companions)
        self.selection.build.add(path, companions, self.with_strings, wants_download(self.rules))

    def _read(self, paths: Sequence[Path]) -> None:
        """A file that cannot be read leaves the rules of the others standing."""
        build = self.selection.build
        for path in distinct_files(paths):
            try:
                if not targets_at([path], build.targets):
                    self._add(path)
            except BinheftError as error:
                self.unreadable[os.path.realpath(path)] = str(error)
        if not build.is_live:
            config = self.rules.config
            raise BinheftError(f"{config}: a path matches a snapshot; give that as FILE instead")

    def _read_within_folders(self) -> None:
        """What a rule names in a given folder is given too, if it is no binary of that package."""
        build = self.selection.build
        folders = [own.file.resolve() for own in build.targets if own.file and own.is_package]
        for rule in self.about_files:
            for pattern in rule.patterns:
                paths = distinct_files(self.on_disk[pattern])
                paths = [own for own in paths if set(folders) & set(own.resolve().parents)]
                if len(targets_at(paths, build.members)) < len(paths):
                    self._read(paths)
                    self._note_unreadable(rule, paths)

    def _note_unreadable(self, rule: Rule, paths: Sequence[Path]) -> None:
        for path in dict.fromkeys(map(os.path.realpath, paths)):
            if path in self.unreadable:
                self.selection.lacks(rule, self.unreadable[path])

    def _take(self, rule: Rule, paths: Sequence[Path], found: list[Target]) -> None:
        self._note_unreadable(rule, paths)
        if targets := found + targets_at(paths, self.selection.build.targets):
            self.selection.targets[rule] = targets
        elif rule not in self.selection.lacking:
            self.selection.lacks(rule, "no path of the config matches a file")

    def _exact(self) -> dict[str, list[Target]]:
        """By where they are on disk, or where a snapshot says that they were."""
        build = self.selection.build

        def at(pattern: str, pool: list[Target]) -> list[Target]:
            shapes = shapes_of(pattern, self.rules.root)
            saved = [own for own in pool if not own.file and is_match(shapes, own.recorded_path)]
            return targets_at(self.on_disk[pattern], pool) + saved

        return {own: at(own, build.targets) or at(own, build.members) for own in self.on_disk}

    def _ungiven(self, matches: Mapping[str, list[Target]]) -> dict[str, list[Path]]:
        """What each pattern matches on disk that no given file is, or stands in for."""
        build = self.selection.build
        files = [own.file for own in (*build.targets, *build.members) if own.file]
        files += filter(None, [self.rules.baseline])
        given = set(map(os.path.realpath, files))
        ungiven = {}
        for pattern, found in matches.items():
            paths = distinct_files(self.on_disk[pattern])
            rest = {own.as_posix(): own for own in paths if os.path.realpath(own) not in given}
            stand_ins = found if pattern in self.selection.loose else []
            for name in pair_paths(list(rest), [own.name for own in stand_ins]).values():
                del rest[name]
            is_whole = not build.is_live or any(own not in build.targets for own in stand_ins)
            ungiven[pattern] = [] if is_whole else list(rest.values())
        return ungiven

    def _skipped_like(self, pattern: str, found: Sequence[Target]) -> Iterator[str]:
        """A rule for some libraries of a package may be for one that could not be read."""
        name = ("**", *shapes_of(pattern, self.rules.root)[-1:])
        for package in self.selection.build.targets:
            if package not in found and any(own in found for own in package.members):
                doubts = doubtful_files(package)
                yield from (doubts[path] for path in doubts if is_match(name, path, hidden=True))

    def _require_rules_for(self, given: Sequence[Target]) -> None:
        selection = self.selection
        used = {own for found in selection.targets.values() for own in found}
        for target in given if selection.build.is_live and not selection.lacking else ():
            if used.isdisjoint([target, *target.members]):
                hint = f"; {suggestion(target.name, self.on_disk)}" if self.on_disk else ""
                raise BinheftError(f"{target.name}: no budget is for this file alone{hint}")


def _no_match(pattern: str, build: Build) -> str:
    names = [member.name for member in build.members]
    hint = suggestion(pattern, names) if names else "that holds no binary"
    return f"'{pattern}' matches nothing given; {hint}"
