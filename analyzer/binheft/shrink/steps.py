"""What became of each lever, as the steps of the report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from binheft.levers.lever import RECIPE, SOURCE, Lever
from binheft.levers.table import OTHER_LINKER
from binheft.levers.toolchain import Flags, Linker
from binheft.model.shrink import Part, Status, Step
from binheft.shrink.bench import Verdict
from binheft.shrink.choices import Chooser

Group = tuple[Lever, ...]
"""Levers that are tried in one build."""


@dataclass(frozen=True)
class Kept:
    group: Group
    delta: int
    verdict: Verdict
    switched: bool
    """It brought another linker."""


def name_of(group: Group) -> str:
    return " + ".join(lever.name for lever in group)


def shown_flags(flags: Flags) -> str:
    return str(flags.replacing(RECIPE, "").replacing(SOURCE, "$SOURCE"))


def parts_of(chooser: Chooser, group: Group, linker: Linker, switched: bool) -> tuple[Part, ...]:
    """A lever that `linker` lacks is shown with the flags of one that has it."""
    parts = []
    for lever in group:
        each = (chooser.own_flags(lever, own) for own in (linker, *chooser.linkers))
        flags = next(filter(None, each), Flags())
        price = lever.price
        if switched and lever is group[0]:
            flags += chooser.linker_flags(linker)
            price = " ".join(filter(None, dict.fromkeys((price, OTHER_LINKER.price))))
        parts.append(Part(lever.name, lever.title, shown_flags(flags), lever.risk, price))
    return tuple(parts)


def kept_steps(chooser: Chooser, kept: Sequence[Kept], linker: Linker) -> list[Step]:
    """A step that a later change of linker undid gives its saving to the step that did so."""
    last = next((own for own in reversed(kept) if own.switched), None)
    steps, undone = [], 0
    for own in kept:
        stays = tuple(
            lever
            for lever in own.group
            if not chooser.refusal(lever, linker) and (lever is not OTHER_LINKER or own is last)
        )
        for lever in (lever for lever in own.group if lever not in stays):
            reason = f"{name_of(last.group if last else ())} needs {linker}, and saves more"
            steps.append(
                Step(parts_of(chooser, (lever,), linker, False), Status.NO_GAIN, None, reason)
            )
        if stays:
            parts = parts_of(chooser, stays, linker, own is last)
            steps.append(
                with_run(Step(parts, Status.KEPT, own.delta + undone * (own is last)), own.verdict)
            )
        else:
            undone += own.delta
    return steps


def with_run(step: Step, verdict: Verdict) -> Step:
    return replace(step, cpu_seconds=verdict.cpu_seconds, rss=verdict.rss)
