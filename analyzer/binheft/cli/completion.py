"""`binheft completion`."""

import argparse
from collections.abc import Mapping, Sequence

from binheft.cli import build_parser
from binheft.cli.output import write_stdout
from binheft.model.ledger import CLASSES
from binheft.model.memory import MEMORY_VIEWS
from binheft.model.size import VIEWS

EXAMPLES = (
    "binheft completion bash > ~/.local/share/bash-completion/completions/binheft",
    "binheft completion zsh > ~/.zfunc/_binheft",
    "binheft completion fish > ~/.config/fish/completions/binheft.fish",
)

# These flags take lists, so the parser cannot hold their words as choices.
_WORDS = {"--only": CLASSES}
_PATH_METAVARS = {"F", "FILE", "DIR", "LIB", "BEFORE", "AFTER"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", type=str.lower, choices=("bash", "zsh", "fish"))


def run(arguments: argparse.Namespace) -> int:
    import shtab

    parser = build_parser()
    _describe_values(parser, shtab.FILE, _WORDS)
    write_stdout(shtab.complete(parser, arguments.shell).encode())
    return 0


def _describe_values(
    parser: argparse.ArgumentParser, files: object, words: Mapping[str, Sequence[str]]
) -> None:
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for name, command in action.choices.items():
                views = MEMORY_VIEWS if name in ("memory", "used") else VIEWS
                _describe_values(command, files, {**words, "--by": views})
        elif str(action.metavar or action.dest).upper() in _PATH_METAVARS:
            vars(action)["complete"] = files
        elif action.choices is None and action.option_strings:
            action.choices = words.get(action.option_strings[-1])
