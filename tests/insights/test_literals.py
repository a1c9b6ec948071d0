"""Literals as planted."""

import random

import numpy as np
import pytest

from binheft.insights.strings import list_strings
from tests.insights.builds import build
from tests.tools import run


def _array(kind, name, values):
    return f"const {kind} {name}[] = {{{', '.join(map(str, values))}}};\n"


@pytest.mark.parametrize("tools", ["gcc", "clang", "msvc-style"])
def test_literals_of_every_width_are_found_and_tables_are_not(tmp_path, tools):
    chance = random.Random(1)
    source = _array("unsigned char", "noise", chance.randbytes(20000))
    source += _array("unsigned char", "steps", [*(48 + n // 4 for n in range(200)), 0])
    source += _array("short", "registers", [*range(65, 120), 0, *range(40, 90, 2), 0])
    source += _array("int", "small", [chance.randrange(128) for _ in range(4000)])
    source += _array("float", "reals", [chance.random() for _ in range(4000)])
    texts = {
        '"plain words\\n\\tand a second line"': ("plain words\n\tand a second line", 31),
        '"größer als die Länge"': ("größer als die Länge", 24),
        'u"sixteen bits a letter"': ("sixteen bits a letter", 44),
        'U"thirty-two bits a letter"': ("thirty-two bits a letter", 100),
    }
    for index, literal in enumerate(texts):
        source += f"API const void *text{index}(void) {{ return {literal}; }}\n"
    source += 'API const char in_array[] = "an array with a name";'
    source += "API const void *tables[] = {noise, steps, registers, small, reals};"
    built = build(tmp_path, {"a.c": source}, tools)
    for path in (built.library, *built.inputs):
        rows = {row.text: row for row in list_strings(path).rows}
        for index, (text, size) in enumerate(texts.values()):
            assert rows[text].size == size
            assert rows[text].owner == f"text{index}" or tools == "msvc-style"
        assert rows["an array with a name"].owner == "in_array"
        tables = ("noise", "steps", "registers", "small", "reals")
        assert sum(row.size for row in rows.values() if row.owner in tables) < 40


def test_no_literal_is_lost_at_the_edge_of_a_chunk(tmp_path):
    texts = [f"message number {n} of a long table" + "." * (n % 7) for n in range(40000)]
    lines = "".join(f'.asciz "{text}"\n' for text in texts)
    (tmp_path / "a.s").write_text(f".section .rodata\n{lines}")
    run("as", "a.s", "-o", "a.o", cwd=tmp_path)
    assert np.array_equal(
        sorted(row.text for row in list_strings(tmp_path / "a.o").rows), sorted(texts)
    )
