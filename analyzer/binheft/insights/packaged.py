"""Files that are in a package twice."""

from collections import Counter, defaultdict

from binheft.insights.findings import Advice, finding_of
from binheft.ledger.download import deflated_files
from binheft.ledger.packages import Package
from binheft.model.delivery import Entry
from binheft.model.savings import Finding, Item, LeftOut
from binheft.model.units import format_size

# Below this, equal files are stubs and markers that have to be where they are.
_SMALLEST = 1024


def package_findings(package: Package) -> list[Finding]:
    alike: dict[tuple[int, int], list[Entry]] = defaultdict(list)
    for entry in sorted(_candidates(package), key=lambda entry: (len(entry.path), entry.path)):
        if entry.unpacked >= _SMALLEST:
            alike[entry.unpacked, entry.checksum].append(entry)
    groups = [entries for entries in alike.values() if len(entries) > 1]
    items = [
        Item(first.path, first.unpacked * len(copies), _also(copies), 1 + len(copies))
        for first, *copies in groups
    ]
    fix = (
        "Ship each once. A wheel or zip made from a tree stores every link as a copy: of "
        "libfoo.so, libfoo.so.1 and libfoo.so.1.2, keep only the one that the SONAME names."
    )
    extra = [entry for entries in groups for entry in entries[1:]]
    # In one compressed stream, a copy may cost next to nothing.
    if not any(entry.estimated for entry in extra):
        fix += f" The copies are {format_size(sum(own.compressed for own in extra))} to download."
    title, advice = "Files that are in the package more than once", Advice(fix, LeftOut.TOOLCHAIN)
    return finding_of("duplicate-files", title, advice, items, {}, exact=True, vm=0)


def _candidates(package: Package) -> tuple[Entry, ...]:
    """Of a folder, only the files that are as long as another are read."""
    if package.download:
        return package.download.entries
    # Hard links share their bytes already.
    statuses = {name: file.stat() for name, file in package.on_disk.items()}
    files = {(own.st_dev, own.st_ino): (name, own.st_size) for name, own in statuses.items()}
    counts = Counter(size for _, size in files.values())
    names = [name for name, size in files.values() if counts[size] > 1 and size >= _SMALLEST]
    return deflated_files((name, package.on_disk[name]) for name in names).entries


def _also(copies: list[Entry]) -> str:
    more = f" and {len(copies) - 2} more" if len(copies) > 2 else ""
    return f"also {', '.join(entry.path for entry in copies[:2])}{more}"
