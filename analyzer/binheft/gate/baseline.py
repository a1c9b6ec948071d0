"""Finding each file's counterpart in the baseline, and what differs besides the code."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from binheft.gate.paths import ends_alike
from binheft.gate.targets import Build, Target
from binheft.ledger.pairing import pair_paths
from binheft.model.snapshot import Artifact


def counterparts(targets: Sequence[Target], baseline: Build) -> dict[Target, Target]:
    old_binaries = [member for target in baseline.targets for member in target.members]
    old_packages = [target for target in baseline.targets if target.is_package]
    if not old_packages and old_binaries:
        old_packages = [_as_package(baseline.targets)]
    pairs: dict[Target, Target] = {}
    for is_package, candidates in ((False, old_binaries), (True, old_packages)):
        new = {target.name: target for target in targets if target.is_package == is_package}
        old = {target.name: target for target in candidates}
        paths = pair_paths(list(old), list(new))
        if len(old) == len(new) == 1:
            paths = dict(zip(new, old, strict=True))
        pairs |= {new[name]: old[other] for name, other in paths.items()}
    return pairs


def removed(patterns: Sequence[str], baseline: Build, pairs: dict[Target, Target]) -> list[Target]:
    """What the patterns matched in the baseline that has no counterpart today."""
    kept = set(pairs.values())
    packages = any(target.is_package for target in pairs)
    found = []
    for target in baseline.targets:
        for own in [target] if packages and target.is_package else target.members:
            path = own.name.removeprefix(f"{target.name}/")
            matches = not patterns or any(ends_alike(pattern, path) for pattern in patterns)
            if matches and own not in kept and own.is_package == packages:
                found.append(own)
    return found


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
    if old.stripped != target.stripped:
        which = "the baseline" if old.stripped else "this build"
        yield f"{target.name} is stripped in {which} only, so its symbols do not compare."


def _as_package(targets: Sequence[Target]) -> Target:
    binaries = [replace(own.artifact.binaries[0], member=own.name) for own in targets]
    return Target(Artifact("binaries", tuple(binaries)))
