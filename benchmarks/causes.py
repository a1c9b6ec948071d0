"""How often the gate's first line names what a commit of one change edited.

python -m benchmarks.causes [--held-out] [PROJECT...]

Each project is built as a shared library at -O2 -g, and the gate allows no growth over a snapshot
of it. A commit that grows nothing passes, and is counted apart. Objects are kept in .cache/causes,
so an edit compiles only the units that it changes.
"""

import argparse
import hashlib
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.edits import HELD_OUT, TUNED_ON, Edit, Files, Project
from benchmarks.subjects import CACHE, run
from benchmarks.timing import BINHEFT

_UNCHANGED = Edit("none", "")
_BUDGETS = ("--max-growth=vm=0", "--max-growth=code=0", "--max-growth=global_data=0")
_SOURCE = re.compile(r".*\.(?:c|cc|cpp|h|hpp|inc|inl)")


def build(project: Project, root: Path, files: Files, edit: Edit, folder: Path) -> Path:
    edited = edit.applied(files)
    for name, text in edited.items():
        (folder / name).write_text(text, "latin-1")
    # A rename reaches the public headers too.
    defines = [f"-D{edit.renamed}={edit.culprit}"] * bool(edit.renamed and project.includes)
    includes = [f"-I{root / include}" for include in project.includes]
    command = [*project.compiler, "-O2", "-g", "-fPIC", "-w", *includes, *edit.flags]
    objects = []
    for unit in sorted(filter(re.compile(project.units).fullmatch, edited)):
        text = run(*command, *defines, "-E", "-P", unit, cwd=folder)
        key = hashlib.sha256(repr((command, edited[unit], text)).encode()).hexdigest()[:16]
        objects.append(f"{key}.o")
        if not (folder / objects[-1]).exists():
            run(*command, *defines, "-c", unit, "-o", objects[-1], cwd=folder)
    library = folder / "libproject.so"
    run(project.compiler[0], "-shared", *objects, *edit.libraries, "-o", library, cwd=folder)
    return library


def unpatched(root: Path, files: Files, patch: str, folder: Path) -> Files:
    """Without one of Debian's patches. What it does to files that are not built is left out."""
    for name, text in files.items():
        (folder / name).write_text(text, "latin-1")
    command = ["patch", "--reverse", "--force", f"--input={root}/debian/patches/{patch}"]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    earlier = {name: (folder / name).read_text("latin-1") for name in files}
    if earlier == files or "FAILED" in report:
        raise RuntimeError(f"{patch} cannot be taken back:\n{report}")
    return earlier


def first_lines(project: Project) -> Iterator[tuple[Edit, str]]:
    (CACHE / "sources").mkdir(parents=True, exist_ok=True)
    root = project.origin.unpacked(CACHE / "sources")
    paths = (path for path in (root / project.folder).iterdir() if _SOURCE.fullmatch(path.name))
    files = {path.name: path.read_text("latin-1") for path in paths}
    folder = CACHE / "causes" / project.name
    folder.mkdir(parents=True, exist_ok=True)
    gate = [*BINHEFT, "gate", "libproject.so", "--baseline=before.binheft", *_BUDGETS]
    for number, edit in enumerate(project.edits):
        earlier = unpatched(root, files, edit.patch, folder) if edit.patch else files
        library = build(project, root, earlier, _UNCHANGED, folder)
        shutil.copy(library, folder / (f"before{number}.so" if edit.patch else "before.so"))
        run(*BINHEFT, "snapshot", library.name, "--output", "before.binheft", cwd=folder)
        shutil.copy(build(project, root, files, edit, folder), folder / f"after{number}.so")
        done = subprocess.run(gate, cwd=folder, capture_output=True, text=True)
        yield edit, (done.stdout or done.stderr).partition("\n")[0]


def verdict_on(edit: Edit, line: str) -> str:
    """It must be named as the cause, and not as what the cause brought in or is inlined in."""
    if line.startswith("PASS"):
        return "grew nothing"
    cause = re.split(r" \([+-]\d", re.split("Largest growth: |from a change to ", line)[-1])[0]
    if re.search(rf"(?<![\w-]){re.escape(edit.culprit)}(?![\w-])", cause):
        return "named"
    return "its file only" if edit.file and cause.endswith(f" in {edit.file}") else "MISSED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true", help="the projects not tuned on")
    parser.add_argument("projects", nargs="*", metavar="PROJECT")
    arguments = parser.parse_args()
    verdicts = Counter[str]()
    for project in HELD_OUT if arguments.held_out else TUNED_ON:
        if arguments.projects and project.name not in arguments.projects:
            continue
        for edit, line in first_lines(project):
            verdict = verdict_on(edit, line)
            verdicts[verdict] += 1
            cause = line.partition("Largest growth: ")[2] or line
            print(f"| {project.name} | {edit.kind} | {edit.culprit} | {verdict} | {cause} |")
    print(", ".join(f"{verdict}: {count}" for verdict, count in verdicts.most_common()))


if __name__ == "__main__":
    main()
