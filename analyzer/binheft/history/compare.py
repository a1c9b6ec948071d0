"""Two revisions, side by side."""

from binheft.build.commands import shown
from binheft.causes.compare import compare_with_causes
from binheft.causes.uses import read_uses
from binheft.history.bench import Bench, Settings
from binheft.ledger.comparison import compare_ledgers
from binheft.ledger.load import paired_ledgers
from binheft.memory.comparison import compare_measurements
from binheft.model.causes import Compared
from binheft.model.history import BuiltPair
from binheft.model.size import Query


def compare_builds(span: str, query: Query, settings: Settings, causes: bool = True) -> BuiltPair:
    """The sizes of both ends of `span`, and their memory and time if the project can be run."""
    bench = Bench(settings)
    before, after = bench.repository.ends(span)
    memory, notes = None, []
    with bench.stage() as stage:
        old, new = (bench.binaries(stage, revision) for revision in (before, after))
        uses = read_uses(stage.sidecar(after))
        measurements = bench.measure(stage, before, after) if bench.runs else []
    notes += stage.notes
    if reason := next((each.not_run for each in measurements if each.not_run), None):
        notes.append(f"Memory and time were not measured: {reason.rstrip('.')}.")
    elif measurements:
        memory = compare_measurements(*measurements)
    if before == after:
        notes.append(f"Both ends of {span} are the commit {before.label}.")
    ledgers = paired_ledgers(old, new)
    if causes:
        sizes = compare_with_causes(*ledgers, query, uses=uses)
    else:
        sizes = Compared(compare_ledgers(*ledgers, query), None)
    return BuiltPair(sizes, before, after, shown(bench.project.command), memory, tuple(notes))
