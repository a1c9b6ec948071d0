"""The command line in this process, which spares each of many cases an import of numpy."""

import gc
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from binheft.cli import main
from tests.tools import run

TABLE = 40 << 10
CORE = "int foo_run(int x) { return x * 3; }\n"
LOOKUP = f"const unsigned char lookup_table[{TABLE}] = {{1, 2, 3}};\n"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def cli(*words: str | Path) -> Outcome:
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main(list(map(str, words)))
    # The command freezes what it has imported, since its own process is about to end.
    gc.unfreeze()
    return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())


def report(*words: str | Path) -> dict[str, Any]:
    """The JSON of a command, whose exit status must agree with its verdict."""
    status, out, err = cli(*words, "--format", "json")
    assert status in (0, 1), err
    document = json.loads(out)
    assert status == (document.get("verdict") == "fail")
    return document


def unknown(*words: str | Path) -> str:
    """What the first rule without evidence lacks. It must be in the report and on stderr."""
    status, out, err = cli("gate", *words, "--format", "json")
    document = json.loads(out)
    assert (status, document["verdict"]) == (2, "unknown"), out
    checks = [*document["budgets"], *document["forbidden"]]
    reason = next(own["missing"] for own in checks if own["status"] == "unknown")
    assert reason in err
    return reason


def refused(*words: str | Path) -> str:
    status, out, err = cli(*words)
    assert (status, out, len(err.splitlines())) == (2, "", 1), (out, err)
    return err


def value(file: str | Path, metric: str, *flags: str | Path) -> int:
    return report("gate", file, f"--max={metric}=1000000000", *flags)["budgets"][0]["value"]


def library(path: str | Path, flags: str = "-g", compiler: str = "gcc", **sources: str) -> Path:
    """Each keyword is a source file: `table_c` is table.c, in the current folder."""
    names = [".".join(name.rsplit("_", 1)) for name in sources]
    for name, text in zip(names, sources.values(), strict=True):
        Path(name).write_text(text, encoding="utf-8")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    run(compiler, "-O1", "-shared", "-fPIC", *names, *flags.split(), "-o", path)
    return Path(path)


def with_table(path: str | Path, size: int) -> Path:
    """A library whose read-only data is `size` bytes."""
    return library(path, core_c=CORE, table_c=f"const char table[{size}] = {{1}};")


def fat_library(path: str | Path, source: str) -> Path:
    for arch in ("arm64", "x86_64"):
        flags = f"--target={arch}-apple-macos11 -fuse-ld=lld -nostdlib -undefined dynamic_lookup"
        library(f"{arch}.thin", flags, "clang", fat_c=source)
    run("llvm-lipo-19", "-create", "arm64.thin", "x86_64.thin", "-output", path)
    return Path(path)


def configure(text: str, name: str = "binheft.toml") -> Path:
    Path(name).write_text(text, encoding="utf-8", newline="")
    return Path(name)


def budget(path: str, metric: str, **keys: object) -> str:
    keys = {"path": path, "metric": metric, **keys}
    return "[[budget]]\n" + "".join(f"{key} = {json.dumps(own)}\n" for key, own in keys.items())


def git(*words: str | Path) -> str:
    return run("git", *words).strip()


def commit(message: str) -> str:
    git("add", "--all")
    git("commit", "--quiet", "--allow-empty", "--message", message)
    return git("rev-parse", "HEAD")
