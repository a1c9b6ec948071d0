"""Which functions a workload ran, by the views that are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from binheft.files import write_atomically
from binheft.ledger.selection import explorer_views, stand_in_notes
from binheft.memory.native import UnavailableError
from binheft.memory.ordering import order_advice, order_of
from binheft.memory.page_cache import is_own
from binheft.memory.views import checked_views, leaves
from binheft.memory.workload import Watched, run_workload
from binheft.model.errors import BinheftError
from binheft.model.memory import Subject
from binheft.model.size import Query
from binheft.model.used import CodeRow, CodeUse, Usage, UsedOptions

_ONE_WORKLOAD = (
    "This is one run of one workload, and no proof that any code is dead: other inputs, options "
    "and errors take other paths. A function counts as run, all of it, once it is entered."
)


def find_used(
    subject: Subject,
    options: UsedOptions,
    progress: Callable[[str], None] | None = None,
) -> Usage:
    options = replace(options, by=checked_views(options.by, options.match))
    if options.order_file is not None:
        _check_order_file(options.order_file)
    try:
        workload = run_workload(subject, options, progress or (lambda _: None))
    except UnavailableError as error:
        raise BinheftError(f"{subject.name}: {error}") from error
    modules = workload.modules
    views = options.by or (("module",) if len(modules) > 1 and not options.match else ("symbol",))
    ledgers = [module.functions.analysis.ledger for module in modules]

    def explored() -> tuple[tuple[str, ...], list[CodeRow]]:
        outer = views if "module" in views else ("module", *views)
        largest = max(ledgers, key=lambda ledger: len(ledger.file))
        deeper = explorer_views(Query(outer), largest)
        return deeper, _rows(modules, deeper, options.match)

    notes = [_ONE_WORKLOAD, *workload.notes, *_stripped_notes(modules)]
    notes += stand_in_notes(Query(views), *ledgers) if len(ledgers) == 1 else []
    usage = Usage(
        subject.name,
        _described(subject),
        views,
        options.match,
        {own.name: own.use for own in sorted(modules, key=lambda own: -own.use.resident)},
        tuple(_rows(modules, views, options.match)),
        workload.rss,
        workload.seconds,
        workload.watched_seconds,
        tuple(notes),
        explored,
    )
    return usage if options.order_file is None else _with_order(usage, modules, options)


def _described(subject: Subject) -> str:
    if subject.library is None:
        return subject.name
    call = f" and calling {subject.call}" if subject.call else ""
    return f"Loading {subject.library.name}{call}"


def _rows(modules: Sequence[Watched], views: Sequence[str], match: str | None) -> list[CodeRow]:
    rows = [
        CodeRow(leaf.name, own.name, CodeUse(*leaf.figures), leaf.outer, leaf.owner)
        for own in modules
        for columns in [[own.columns[name] for name in CodeUse._fields]]
        for leaf in leaves(own.functions.analysis.ledger, own.name, views, match, columns)
    ]
    return sorted(rows, key=lambda row: (-row.figures.resident, -row.figures.code, row.name))


def _stripped_notes(modules: Sequence[Watched]) -> list[str]:
    names = ", ".join(own.name for own in modules if own.functions.analysis.lacks_symbols)
    note = f"Stripped, so only exports have names, and unwind tables gave the rest: {names}."
    return [note] if names else []


def _check_order_file(path: Path) -> None:
    """Before the runs, so that a slip costs neither their time nor a binary."""
    if path.is_dir():
        raise BinheftError(f"{path}: is a directory; --order-file takes the name of a file")
    if path.is_file():
        with path.open("rb") as file:
            if b"\0" in file.read(4096):
                raise BinheftError(f"{path}: is a binary file, which an order will not replace")


def _with_order(usage: Usage, modules: Sequence[Watched], options: UsedOptions) -> Usage:
    """Unless modules were named, it is for those that the user can be expected to link."""
    assert options.order_file is not None
    if not options.modules:
        modules = [module for module in modules if is_own(module.path)]
        modules = [own for own in modules if not own.functions.analysis.lacks_symbols] or modules
    if not modules:
        raise BinheftError("it ran only the system's files; name the one to order with --module")
    order, path = order_of(modules), str(options.order_file)
    write_atomically(options.order_file, order.text.encode())
    return replace(usage, order=order, order_file=path, advice=order_advice(path))
