"""What is called dead is dead, and what is called exact holds in any link."""

import json

import pytest

from benchmarks.predictions import size_of
from binheft.insights.savings import find_savings
from binheft.model.savings import LeftOut
from tests.insights.builds import finding, items, symbol_names
from tests.tools import run

DATA, CODE = "unreferenced-data", "unreferenced-code"
COLLECT = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")


def compiled(folder, name, source, *flags):
    (folder / name).write_text(source)
    run("gcc", "-O2", *flags, "-c", name, "-o", f"{name}.o", cwd=folder)
    return folder / f"{name}.o"


def test_what_a_program_replaces_in_the_systems_libraries_is_live(tmp_path):
    source = """#include <cstdlib>
    void *operator new(std::size_t size) { return malloc(size + 1); }
    const char *argp_program_version = "1";
    int main() {}"""
    savings = find_savings([compiled(tmp_path, "a.cpp", source)], top=0)
    assert not savings.bytes_of(DATA) + savings.bytes_of(CODE)


@pytest.mark.parametrize("visibility", ["default", "hidden"])
def test_a_global_that_a_shared_library_could_use_is_not_exactly_dead(tmp_path, visibility):
    user = compiled(
        tmp_path, "user.c", "extern int hooks[]; int f(void) { return hooks[1]; }", "-fPIC"
    )
    run("gcc", "-shared", user, "-o", tmp_path / "user.so")
    source = "int hooks[500] = {1}; int main(void) { return 0; }"
    program = compiled(tmp_path, "a.c", source, f"-fvisibility={visibility}")
    savings = find_savings([program], top=0)
    assert items(savings, DATA) == {"hooks": 2000}
    assert finding(savings, DATA).exact == (visibility == "hidden")
    if visibility == "default":
        run("gcc", *COLLECT, "a.c", "-Wl,--no-as-needed", "./user.so", "-o", "a", cwd=tmp_path)
        assert symbol_names(tmp_path / "a")["hooks"]


FIELDS = """
static const struct { int first[300]; char name[40]; int second[300]; } table = {
  {1, 2}, "the name of this one table", {3, 4}};
__attribute__((visibility("hidden"))) const int *idle(void) { return table.IDLE; }
const int *entry(void) { return table.USED; }
"""


@pytest.mark.parametrize(("idle", "used"), [("first", "second"), ("second", "first")])
@pytest.mark.parametrize("flags", [(), COLLECT[:2]])
def test_a_field_of_a_nameless_table_is_not_exactly_dead(tmp_path, idle, used, flags):
    path = compiled(tmp_path, "a.c", FIELDS, f"-DIDLE={idle}", f"-DUSED={used}", "-fPIC", *flags)
    run("strip", "--strip-unneeded", path)
    assert b"\0table\0" not in path.read_bytes()
    dead = [
        own for own in find_savings([path]).findings if own.kind in (DATA, "collected-sections")
    ]
    assert not [own for own in dead if own.exact and own.classes.get("rodata")]


def test_labels_within_a_hand_written_table_stay_with_it(tmp_path):
    source = r"""
    __asm__(".section .rodata\nopening: .fill 99, 4, 1\nmiddle: .fill 99, 4, 2\n.text");
    extern const int opening[]; static const int spare[50] = {1};
    __attribute__((visibility("hidden"))) int idle(int i) { return spare[i]; }
    int main(int i, char **words) { return opening[i]; }"""
    path = compiled(tmp_path, "a.c", source)
    run("gcc", path, "-o", tmp_path / "a")
    for given in (path, tmp_path / "a"):
        assert items(find_savings([given], top=0), DATA) == {"spare": 200}


def test_an_archive_with_no_signatures_is_not_taken_for_assembly(tmp_path):
    source = "const int idle[900] = {1}, used[9] = {2}; int get(int i) { return used[i]; }"
    run("ar", "rc", tmp_path / "lib.a", compiled(tmp_path, "lib.c", source))
    main = compiled(tmp_path, "m.c", "int get(int); int main(int i, char **w) { return get(i); }")
    run("strip", "--strip-debug", "--remove-section=.comment", tmp_path / "lib.a")
    assert items(find_savings([main, tmp_path / "lib.a"], top=0), DATA) == {"idle": 3600}


def test_assembly_beside_compiled_members_stays_whole(tmp_path):
    table = ".globl {0}; .type {0}, @object; {0}: .fill 99, 4, 1; .size {0}, 396\n"
    written = compiled(tmp_path, "t.s", ".data\n" + table.format("used") + table.format("idle"))
    main = compiled(
        tmp_path, "m.c", "extern int used[]; int main(int i, char **w) { return used[i]; }"
    )
    savings = find_savings([main, written], top=0)
    assert (items(savings, DATA), items(savings, "stranded-data")) == ({}, {"idle": 396})


MODELS = """
static const char used[100000] = {1, 2}; static char state[100000] = {3};
const char idle[90000] = {4};
static const char *const words[] = {"the first of two", "the second of two"};
__attribute__((noinline)) static int callee(int i) { return state[i]++ + *words[i]; }
int main(int i, char **v) { return used[i] + callee(i); }
"""


@pytest.mark.parametrize(
    "command",
    [
        *(f"{compiler} -mcmodel={model} {place}" for compiler in ("gcc", "clang-19")
          for model in ("medium", "large") for place in ("-fpie -pie", "-fno-pie -no-pie")),
        "aarch64-linux-gnu-gcc -mcmodel=large -fno-pie -no-pie",
        "clang-19 --target=aarch64-linux-gnu -fuse-ld=lld -mcmodel=large -fno-pie -no-pie",
    ],
)  # fmt: skip
def test_live_data_under_the_large_code_models_is_not_dead(tmp_path, command):
    (tmp_path / "a.c").write_text(MODELS)
    run(*command.split(), "-O2", "a.c", "-o", "a", cwd=tmp_path)
    savings = find_savings([tmp_path / "a"], top=0)
    assert items(savings, DATA).keys() == {"idle"}
    assert not items(savings, CODE).keys() & {"callee", "main"}


def test_dead_classes_are_found_in_a_program_at_a_fixed_address(tmp_path):
    source = "struct Caught { virtual ~Caught() {} }; void risky(int);\n"
    for n in range(30):
        source += f"struct Idle{n} {{ virtual int f(int); }}; const int t{n}[64] = {{{n + 1}}};\n"
        source += f"int Idle{n}::f(int i) {{ return t{n}[i]; }}\n"
    source += "int main(int i, char **) { try { new char[i * 1000000000000L][9]; operator new(i); }"
    source += " catch (Caught &) { return 1; } }"
    (tmp_path / "a.cpp").write_text(source)
    for name, flags in (("before", ()), ("after", COLLECT)):
        run("g++", "-O2", "-fno-pie", "-no-pie", *flags, "a.cpp", "-o", name, cwd=tmp_path)
    savings = find_savings([tmp_path / "before"], top=0)
    saved = size_of(tmp_path / "before", r"\.rodata") - size_of(tmp_path / "after", r"\.rodata")
    assert savings.bytes_of(DATA) == pytest.approx(saved, rel=0.1)
    assert not items(savings, DATA).keys() & symbol_names(tmp_path / "after").keys()


def test_a_static_c_library_is_not_promised(tmp_path):
    source = """#include <stdio.h>
    const int idle[999] = {1}; int main(int i, char **w) { return printf("%d", i); }"""
    (tmp_path / "a.c").write_text(source)
    for name, flags in (("before", ()), ("after", COLLECT)):
        run("gcc", "-O2", "-static", *flags, "a.c", "-o", name, cwd=tmp_path)
    before, after = (find_savings([tmp_path / name], top=0) for name in ("before", "after"))
    assert items(before, DATA)["idle"] == 3996
    assert finding(after, "unreferenced-runtime").left_out == LeftOut.PART
    assert after.bytes_of(DATA) + after.bytes_of(CODE) < 100


def test_strings_that_clang_lists_by_their_distance_are_live(tmp_path):
    source = """static const char *const words[] = {"first", "second", "third"};
    const char *word(int i) { return words[i]; }"""
    (tmp_path / "a.c").write_text(source)
    run("clang-19", "-O2", "-fPIC", "-shared", "-fuse-ld=lld", "a.c", "-o", "a.so", cwd=tmp_path)
    assert not items(find_savings([tmp_path / "a.so"], top=0), DATA)


@pytest.mark.parametrize(
    "like_a_jump",
    [
        "mov 0x28(%rsp), %rsi; .fill 34, 1, 0x90",  # 74 24
        "lea 0x20(%rbx), %rdi; .fill 31, 1, 0x90",  # 7b 20
        "movb $0x20, 0x74(%rbx); .fill 31, 1, 0x90",  # 74 20
    ],
)
def test_only_a_real_conditional_jump_keeps_the_next_function(tmp_path, like_a_jump):
    function = ".type {0}, @function\n{0}: {1}\n.size {0}, . - {0}\n"
    bodies = {
        "main": f"bnd jz callee; {like_a_jump}; ret",
        "idle": "xor %eax, %eax; ret",
        "callee": "ret",
    }
    text = ".globl main\n" + "".join(function.format(*pair) for pair in bodies.items())
    path = compiled(tmp_path, "a.c", f"__asm__({json.dumps(text)});")
    assert items(find_savings([path], top=0), CODE) == {"idle": 3}
