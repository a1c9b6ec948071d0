"""How often the gate's first line names what a commit of one change edited.

python -m benchmarks.causes [--held-out] [PROJECT...]

Each project is built as a shared library at -O2 -g, and the gate allows no growth over a snapshot
of it. Objects are kept in .cache/causes, so an edit compiles only the units that it changes.
"""

import argparse
import hashlib
import re
import shutil
import subprocess
from pathlib import Path

from benchmarks.edits import HELD_OUT, TUNED_ON, Edit, Files, Project
from benchmarks.subjects import CACHE, run
from benchmarks.timing import BINHEFT

_UNCHANGED = Edit("none", "")
_SOURCE = re.compile(r".*\.(?:c|cpp|h|hpp|inc|inl)")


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


def first_lines(project: Project) -> list[tuple[Edit, str]]:
    (CACHE / "sources").mkdir(parents=True, exist_ok=True)
    root = project.origin.unpacked(CACHE / "sources")
    paths = (path for path in (root / project.folder).iterdir() if _SOURCE.fullmatch(path.name))
    files = {path.name: path.read_text("latin-1") for path in paths}
    folder = CACHE / "causes" / project.name
    folder.mkdir(parents=True, exist_ok=True)
    library = build(project, root, files, _UNCHANGED, folder).name
    shutil.copy(folder / library, folder / "before.so")
    run(*BINHEFT, "snapshot", library, "--output", "before.binheft", cwd=folder)
    lines = []
    for number, edit in enumerate(project.edits):
        shutil.copy(build(project, root, files, edit, folder), folder / f"after{number}.so")
        gate = [*BINHEFT, "gate", library, "--baseline", "before.binheft", "--max-growth", "vm=0"]
        done = subprocess.run(gate, cwd=folder, capture_output=True, text=True)
        lines.append((edit, (done.stdout or done.stderr).partition("\n")[0]))
    return lines


def names_culprit(edit: Edit, line: str) -> bool:
    """As the cause itself, and not as something that the cause brought in or is inlined in."""
    cause = re.split(r" \([+-]\d", line.partition("Largest growth: ")[2])[0]
    return bool(re.search(rf"(?<![\w-]){re.escape(edit.culprit)}(?![\w-])", cause))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true", help="the projects not tuned on")
    parser.add_argument("projects", nargs="*", metavar="PROJECT")
    arguments = parser.parse_args()
    named = in_file = count = 0
    for project in HELD_OUT if arguments.held_out else TUNED_ON:
        if arguments.projects and project.name not in arguments.projects:
            continue
        for edit, line in first_lines(project):
            is_named = names_culprit(edit, line)
            has_file = is_named or bool(edit.file and f" in {edit.file} " in line)
            named, in_file, count = named + is_named, in_file + has_file, count + 1
            verdict = "named" if is_named else "its file" if has_file else "MISSED"
            cause = line.partition("Largest growth: ")[2] or line
            print(
                f"| {project.name} | {edit.kind} | {edit.culprit} | {verdict} | {cause} |",
                flush=True,
            )
    print(f"Of {count} commits, {named} are named, and {in_file} counting their file.")


if __name__ == "__main__":
    main()
