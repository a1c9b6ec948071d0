import os
from pathlib import Path

import pytest

from tests.tools import refusal


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"/* GNU ld script */\nGROUP ( libc.so.6 )\n", "linker script"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b":020000040800F2\r\n:00000001FF\r\n", "flash image"),
        (b"\xef\xbb\xbfhello\r\n", "text file"),
        (b"\x1f\x8b\x08" + bytes(40), "compressed"),
        (b"\xca\xfe\xba\xbe\0\0\0\x3d" + bytes(40), "Java class"),
        (b"\0\0\xff\xff\1\0\x64\x86" + bytes(range(60)), "holds compiler IR"),
        (bytes(range(1, 200)), "not a binary that binheft reads"),
    ],
)
def test_the_message_says_what_the_file_is(tmp_path: Path, content: bytes, cause: str) -> None:
    (tmp_path / "lib.so").write_bytes(content)
    message = refusal("size", "lib.so", cwd=tmp_path)
    assert message.startswith("binheft: lib.so: ")
    assert cause in message


def test_missing_file_folder_and_pipe(tmp_path: Path) -> None:
    assert "gone.so: No such file" in refusal("size", tmp_path / "gone.so")
    assert str(tmp_path) in refusal("size", tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in refusal("size", tmp_path / "pipe", timeout=60)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["sise", "a"], "did you mean 'size'"),
        (["size", "a", "--by", "symbols"], "did you mean 'symbol'"),
        (["size", "a", "--only", "rdata"], "did you mean 'rodata'"),
        (["size", "a", "--match", "("], "not a regular expression"),
        (["size", "a", "--top", "-1"], "0 for all"),
        (["compare", "a"], "two files"),
        (["compare", "a", "b", "--heap"], "--heap is for --revisions"),
    ],
)
def test_mistyped_arguments(arguments: list[str], advice: str) -> None:
    assert advice in refusal(*arguments)
