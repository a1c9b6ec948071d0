"""Notes on what a reader of causes would otherwise take for the whole story."""

from collections.abc import Iterator, Sequence

from binheft.causes.change import Change
from binheft.causes.inlining import MANY_CALLERS
from binheft.ledger.groupings import labels_of
from binheft.model.causes import Cause, CauseKind
from binheft.model.ledger import ACCOUNT, Lack
from binheft.model.units import format_size

# Among so many causes, one that is so many times the whole change says little about that.
_MANY_CAUSES, _CHURN = 10, 3
_BY_CALLER = "a function that grew where it is inlined shows as each of its callers"


def doubts(change: Change, causes: Sequence[Cause]) -> Iterator[str]:
    unloaded, loaded = change.loaded_libraries()
    if loaded:
        yield f"It now loads {', '.join(loaded)}, whose bytes are not counted."
    if unloaded:
        yield f"It no longer loads {', '.join(unloaded)}."
    yield from _of_churn(change, causes)
    if Lack.SYMBOLS not in change.after.ledger.lacks:
        yield from _of_inlining(change)
    elif any(own.kind is CauseKind.UNKNOWN for own in causes):
        yield (
            "Most causes of a stripped file are unknown. Measure it before stripping, or give its "
            "debug file."
        )


def _of_churn(change: Change, causes: Sequence[Cause]) -> Iterator[str]:
    gained, lost = (abs(int(change.delta[change.delta * sign > 0].sum())) for sign in (1, -1))
    largest = max((abs(own.delta) for own in causes if own.is_culprit), default=0)
    if change.is_upheaval or (len(causes) > _MANY_CAUSES and largest > _CHURN * abs(gained - lost)):
        untraced = " New symbols are not traced to their users." * change.is_upheaval
        yield (
            f"Much came and went: symbols gained {format_size(gained)} and lost "
            f"{format_size(lost)}, so no one cause accounts for the difference.{untraced}"
        )


def _of_inlining(change: Change) -> Iterator[str]:
    if (change.is_function & change.was & (change.delta != 0)).sum() < MANY_CALLERS:
        return
    if change.after.knows_inlining:
        is_older = change.before.ledger.account < ACCOUNT
        why = "is from an earlier binheft" if is_older else "has no debug information"
        if not change.before.knows_inlining:
            yield f"The earlier build {why}, so {_BY_CALLER}."
    elif labels_of(change.after.ledger, "producer").named.any():
        why = "as with -gsplit-dwarf, or without the package symbolic"
        yield f"Inlined functions could not be read, {why}. So {_BY_CALLER}."
    else:
        yield f"Without debug information, {_BY_CALLER}. Build with -g or /Z7: it changes no code."
