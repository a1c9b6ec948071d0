"""Packages of given files. A Path stands for its contents."""

import io
import random
import zipfile
from pathlib import Path

from tests.gate.driver import report
from tests.tools import run

SMALL, LARGE = Path("small.so"), Path("large.so")
TARS = ("a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz", "a.tar.zst")
PACKAGES = ("a.whl", "a.apk", "a.ipa", *TARS, "a.deb", "a.conda")


def noise(size, seed=1):
    return random.Random(seed).randbytes(size)


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, data in entries.items():
            archive.writestr(name, data.read_bytes() if isinstance(data, Path) else data)
    return content.getvalue()


def saved(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.read_bytes() if isinstance(content, Path) else content)
    return Path(name)


def packed(name, entries):
    """Of the kind that the name's suffix says, by the tool that usually makes it."""
    if ".tar" not in name and not name.endswith((".deb", ".conda")):
        return saved(name, zipped(entries))
    tree = Path(f"{name}.tree")
    for path, content in entries.items():
        saved(tree / path, content)
    if name.endswith(".deb"):
        control = "Package: a\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n"
        saved(tree / "DEBIAN/control", control.encode())
        run("dpkg-deb", "--build", tree, name)
    elif name.endswith(".conda"):
        run("tar", "-C", tree, "-caf", "pkg-a-1-0.tar.zst", ".")
        parts = {"metadata.json": "{}", "pkg-a-1-0.tar.zst": Path("pkg-a-1-0.tar.zst")}
        saved(name, zipped(parts, zipfile.ZIP_STORED))
    else:
        run("tar", "-C", tree, "-caf", name, ".")
    return Path(name)


def size_of(path):
    return Path(path).stat().st_size


def file_sizes(package, *flags):
    return {row["name"]: row["file"] for row in report("size", package, "--top=0", *flags)["rows"]}
