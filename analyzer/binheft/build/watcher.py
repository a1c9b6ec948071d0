"""Stands in front of a compiler: adds flags, writes the command down, and runs it.

Run as a script for each compile, so it imports little, and nothing of binheft.
"""

import os
import re
import sys
import time

FOLDER, COMPILE, LINK, KEEP = (f"BINHEFT_WATCH{n}" for n in ("", "_COMPILE", "_LINK", "_KEEP"))
"""Its variables: its folder, flags a line each, and the tree whose inputs it keeps."""
C_SOURCE, CXX_SOURCE = r".*\.[cm]", r".*\.(C|mm|(?i:cc|cpp|cxx|c\+\+|cppm))"
COMPILE_ONLY = frozenset(("-c", "/c", "-S", "-E", "/E", "-M", "-MM", "-fsyntax-only"))
# Flags that a later one can undo, and that do no harm when given twice.
_SWITCH = r"[-/]([OfgG]|[DU].)|-Wl,--(no-)?gc-sections$"


def with_response_files(words: list[str], directory: str) -> list[str]:
    expanded = []
    for word in words:
        path = os.path.join(directory, word[1:])
        if word.startswith("@") and os.path.isfile(path):
            with open(path, "rb") as file:
                expanded += split_line(os.fsdecode(file.read()))
        else:
            expanded.append(word)
    return expanded


def split_line(line: str) -> list[str]:
    """As a shell would, near enough, and never failing."""
    if os.name == "nt":
        return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', line)]
    quoted = r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)"""
    return [
        re.sub(quoted, lambda m: m[1] or m[3] or re.sub(r'\\(["$\\])', r"\1", m[2] or ""), word[0])
        for word in re.finditer(rf"(?:{quoted}|\S)+", line)
    ]


def _with_last_word(words: list[str]) -> list[str]:
    seen = with_response_files(words, os.getcwd())
    compiles = any(re.fullmatch(f"{CXX_SOURCE}|{C_SOURCE}", word) for word in seen)
    has_inputs = compiles or "-o" in seen or any(word.endswith((".o", ".obj")) for word in seen)
    stops = any(word in COMPILE_ONLY or re.fullmatch(r"-r|.*\.[gp]ch", word) for word in seen)
    links = has_inputs and not stops
    added = []
    for name, wanted in ((COMPILE, compiles), (LINK, links)):
        flags = os.environ.get(name, "").splitlines() if wanted else []
        arrived = set(flags) <= set(seen)
        added += [flag for flag in flags if not arrived or re.match(_SWITCH, flag)]
    end = words.index("--") if "--" in words else len(words)
    return words[:end] + added + words[end:]


def _keep_inputs(words: list[str], tree: str, store: str) -> None:
    """rustc and make delete what they have linked, and a relink needs it."""
    for word in words:
        path = os.path.abspath(re.split("[,=]", word)[-1] if word.startswith("-Wl,") else word)
        if path.startswith(tree + os.sep) and os.path.isfile(path):
            kept = store + path[len(tree) :]
            try:
                os.makedirs(os.path.dirname(kept), exist_ok=True)
                os.link(path, kept)
            except OSError:
                continue


def main(words: list[str]) -> None:
    # Without these, what the compiler itself runs is not watched again.
    folder = os.environ.pop(FOLDER, "")
    search = os.environ.get("PATH", "").split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(p for p in search if p != os.path.join(folder, "bin"))
    if folder:
        if not re.search(r"(^|-)(ld|link)\b", os.path.basename(words[0])):
            words = _with_last_word(words)
        seen = with_response_files(words, os.getcwd())
        with open(os.path.join(folder, "ran", f"{time.time_ns()}-{os.getpid()}"), "wb") as record:
            record.write(os.fsencode("\0".join([os.getcwd(), *seen])))
        if KEEP in os.environ and COMPILE_ONLY.isdisjoint(seen):
            _keep_inputs(seen, os.environ[KEEP], os.path.join(folder, "inputs"))
    if os.name == "nt":
        import subprocess

        sys.exit(subprocess.call(words))
    os.execvp(words[0], words)


if __name__ == "__main__":
    main(sys.argv[1:])
