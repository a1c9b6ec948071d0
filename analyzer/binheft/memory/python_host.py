"""Loading a Python extension, which needs an interpreter as its host."""

import re
import shutil
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from binheft.memory.native import UnavailableError
from binheft.model.image import Image
from binheft.model.symbols import SymbolFlag

_ENTRY = b"PyInit_"
# As load_host.c: it stops after each step, and exits with 125 if it cannot take one.
_HOST = """
import _signal, importlib.machinery, importlib.util, os, sys
path, root, name, *call = sys.argv[1:]
sys.path[:1] = [root]

class ThisFile:
    def find_spec(wanted, *_):
        if wanted == name:
            loader = importlib.machinery.ExtensionFileLoader(name, path)
            return importlib.util.spec_from_file_location(name, path, loader=loader)

sys.meta_path.insert(0, ThisFile)
sys.modules.pop(name, None)
_signal.raise_signal(_signal.SIGSTOP)
try:
    module = importlib.import_module(name)
    _signal.raise_signal(_signal.SIGSTOP)
    functions = [getattr(module, each) for each in call]
except Exception as error:
    print(type(error).__name__ + ":", *str(error).split(), file=sys.stderr, flush=True)
    os._exit(125)
for function in functions:
    function()
    sys.stdout.flush()
    _signal.raise_signal(_signal.SIGSTOP)
os._exit(0)
"""


def extension_name(path: Path, image: Image) -> str | None:
    """The module that it defines, if it is an extension and not an interpreter's own library."""
    symbols = image.symbols
    names = symbols.name.take(symbols.has(SymbolFlag.EXPORTED) & (symbols.position >= 0))
    defined = [
        name.removeprefix("PyInit_") for name in names.take(names.startswith(_ENTRY)).texts()
    ]
    if not defined or names.equals(b"Py_Initialize").any():
        return None
    stem = path.name.partition(".")[0]
    return stem if stem in defined else defined[0]


def python_host(path: Path, name: str) -> tuple[tuple[str, ...], str]:
    """The command that imports it, and its full name: one in a package may need that first."""
    root = path.parent
    # A package's inner folders need no __init__.py of their own.
    packages = [folder for folder in path.parents[:2] if (folder / "__init__.py").is_file()]
    if packages:
        top = packages[-1]
        while (top.parent / "__init__.py").is_file() and top != top.parent:
            top = top.parent
        root = top.parent
    full_name = ".".join([*path.parent.relative_to(root).parts, name])
    return (_interpreter(path), "-c", _HOST, str(path), str(root), full_name), full_name


def _interpreter(path: Path) -> str:
    """That of the environment that it is installed in, else ours, else one of its version."""
    installed = re.match(r"(.*)/lib(?:64)?/(python[\d.t]+)/site-packages/", path.as_posix())
    if installed and (own := shutil.which(f"{installed[1]}/bin/{installed[2]}")):
        return own
    tag = re.search(r"\.cpython-(\d)(\d+t?)", path.name)
    if tag is None or path.name.endswith(EXTENSION_SUFFIXES[0]):
        return sys.executable
    wanted = f"python{tag[1]}.{tag[2]}"
    if found := shutil.which(wanted):
        return found
    raise UnavailableError(f"it is an extension for {wanted}, which is not on PATH")
