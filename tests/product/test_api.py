import argparse
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import binheft
from binheft.cli import build_parser
from tests.planted import compiled
from tests.tools import binheft_json, run

TABLE = 40 * 1024


def test_size_adds_up_and_agrees_with_the_command(project: Path) -> None:
    library = project / "libfoo.so"
    frame = binheft.size(library, by=["class", "symbol"])
    assert frame["file"].sum() == library.stat().st_size
    assert frame.set_index(["class", "name"]).loc[("rodata", "lookup_table"), "vm"] == TABLE
    assert frame.attrs["totals"] == binheft_json("size", library)["totals"]


def test_compare_with_a_snapshot(project: Path) -> None:
    binheft.save_snapshot(project / "old/libfoo.so", project / "old.binheft")
    frame = binheft.compare(
        project / "old.binheft", project / "libfoo.so", by="symbol", only="rodata"
    )
    assert frame.loc[0, ["name", "status", "delta_vm"]].tolist() == [
        "lookup_table",
        "added",
        TABLE,
    ]
    same = binheft.compare(project / "libfoo.so", project / "libfoo.so", by="symbol")
    assert (len(same), list(same.columns)) == (0, list(frame.columns))


def test_strings_savings_and_why(project: Path) -> None:
    library = str(project / "libfoo.so")
    literals = binheft.strings(library).set_index("text")
    assert literals.loc["foo_run takes a number from 0 up", "owner"] == "foo_run"
    assert binheft.why(library, "calls")["name"].tolist()[0] == "foo_run"
    source = "const char dead[999] = {1}, live[5] = {1}; int main(int i) { return live[i]; }"
    found = binheft.savings(compiled(project, "a.o", "gcc -c", source), roots="main")
    dead = found[found["kind"] == "unreferenced-data"]
    assert dead["bytes"].sum() == pytest.approx(999, abs=32)


def test_memory_of_commands_and_libraries(project: Path) -> None:
    source = "char a[%d]; int main(void) { __builtin_memset(a, 1, sizeof a); }"
    small, large = (compiled(project, f"p{n}", "gcc", source % (n << 20)) for n in (1, 2))
    change = binheft.compare_memory([small], [large], runs=5).set_index("metric").loc["private"]
    assert (change["changed"], change["delta"]) == (True, pytest.approx(1 << 20, abs=8192))
    loaded = binheft.measure_memory(project / "libfoo.so", runs=1, by="section")
    assert loaded.set_index(["module", "name"]).loc[("libfoo.so", ".rodata"), "file"] >= TABLE


def test_budgets(project: Path) -> None:
    config = project / "binheft.toml"
    config.write_text('[[budget]]\npath = "libfoo.so"\nmetric = "rodata"\nmax_growth = "1k"')
    verdicts = [
        binheft.check_budgets(config, baseline=project / baseline).attrs["verdict"]
        for baseline in ("libfoo.so", "old/libfoo.so")
    ]
    assert verdicts == ["pass", "fail"]


FUNCTIONS = {
    "compare": ("compare", "compare_revisions"),
    "experiment": ("run_experiment",),
    "gate": ("check_budgets", "update_budgets"),
    "history": ("follow_history",),
    "init": ("init_budgets",),
    "memory": ("measure_memory", "compare_memory"),
    "shrink": ("shrink_project",),
    "snapshot": ("save_snapshot",),
}
SPELLINGS = {"map": "map_file", "no_trace": "trace", "load": "subject"}
OF_THE_OUTPUT = {"help", "format", "output", "top", "also", "github", "update"}


def test_released_columns_keep_their_places_and_attrs_their_types(project: Path) -> None:
    columns = list(binheft.savings(project / "libfoo.so"))
    assert columns[:8] == ["kind", "exact", "counted", "name", "bytes", "origin", "count", "fix"]
    assert type(binheft.size(project / "libfoo.so").attrs["format"]) is str


def test_every_flag_of_every_command_is_an_argument() -> None:
    (commands,) = [a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    del commands.choices["completion"]
    for command, parser in commands.choices.items():
        arguments = {
            spelling
            for function in FUNCTIONS.get(command, [command])
            for name in inspect.signature(getattr(binheft, function)).parameters
            for spelling in (name, name.removesuffix("s"))
        }
        flags = {SPELLINGS.get(a.dest, a.dest) for a in parser._actions if a.option_strings}
        assert flags - OF_THE_OUTPUT - arguments == set(), command


def test_rows_have_their_identity_as_columns(tmp_path: Path) -> None:
    for name, size in (("one", 100), ("two", 200)):
        source = f"static const char table[{size}] = {{1}}; const char *{name} = table;"
        (tmp_path / f"{name}.c").write_text(source)
    run("gcc", "-shared", "-fPIC", "one.c", "two.c", "-o", "lib.so", cwd=tmp_path)
    frame = binheft.size(tmp_path / "lib.so", by="symbol", only="rodata")
    tables = frame[frame["bare_name"] == "table"]
    assert dict(zip(tables["scope"], tables["vm"], strict=True)) == {"one.c": 100, "two.c": 200}


def test_savings_take_the_options_of_a_link(tmp_path: Path) -> None:
    main = compiled(tmp_path, "main.o", "gcc -c", "int main(void) { return 0; }")
    member = compiled(tmp_path, "unused.o", "gcc -c", "const char dead[999] = {1};")
    run("ar", "rc", tmp_path / "lib.a", member)

    def names(**options: object) -> list[str]:
        return binheft.savings([main, tmp_path / "lib.a"], **options)["name"].tolist()

    assert "dead" not in names()
    assert "dead" in names(whole_archive=True, linker="lld")


def test_budgets_are_written_checked_and_moved(project: Path) -> None:
    config, library = project / "binheft.toml", project / "old/libfoo.so"
    binheft.init_budgets(library, config=config)
    library.write_bytes((project / "libfoo.so").read_bytes())
    assert binheft.check_budgets(config).attrs["verdict"] == "fail"
    binheft.update_budgets(config)
    assert binheft.check_budgets(config).attrs["verdict"] == "pass"
    assert binheft.check_budgets(files=library, max="rodata=1k").loc[0, "value"] >= TABLE


def test_a_project_is_built_at_revisions_in_variants_and_smaller(tmp_path: Path) -> None:
    config, out = tmp_path / "binheft.toml", tmp_path / "binheft-out"
    config.write_text('[build]\ncommand = "make app"\nartifacts = "app"')
    (tmp_path / "Makefile").write_text("app: app.c")
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    run(*git, "init", cwd=tmp_path)
    for size in (1024, 1024 + TABLE):
        source = f"const char dead[{size}] = {{1}}, live[9] = {{1}};"
        source += "int main(int n) { return live[n]; }"
        (tmp_path / "app.c").write_text(source)
        run(*git, "add", ".", cwd=tmp_path)
        run(*git, "commit", "--no-gpg-sign", "-m", "Grow", cwd=tmp_path)
    change = binheft.compare_revisions("HEAD~..HEAD", by="symbol", config=config)
    assert change.loc[0, ["name", "delta_vm"]].tolist() == ["dead", TABLE]
    history = binheft.follow_history("HEAD~..HEAD", metric="rodata", config=config)
    assert history["delta"].tolist()[-1] == TABLE
    variants = binheft.run_experiment(config, out=out).attrs["variants"]
    before, after = (variant["artifacts"][0]["totals"]["rodata"] for variant in variants)
    assert before - after > TABLE
    shrunk = binheft.shrink_project(config, out=out).attrs
    assert shrunk["before"] - shrunk["after"] > TABLE


def test_used_finds_the_functions_that_ran(project: Path) -> None:
    frame = binheft.used([project / "app"], modules="libfoo.so", by="symbol").set_index("name")
    assert frame.loc["foo_lookup", "ran"] > 0


def test_bad_input_raises_the_one_error(project: Path) -> None:
    with pytest.raises(binheft.BinheftError, match=r"foo\.c: is a text file"):
        binheft.size(project / "foo.c")
    with pytest.raises(binheft.BinheftError, match="did you mean 'symbol'"):
        binheft.measure_memory(["true"], by="symbols")


@pytest.mark.parametrize("view", ["section", "symbol"])
def test_the_command_line_loads_no_slow_library(project: Path, view: str) -> None:
    script = (
        "import sys; from binheft.cli import main\n"
        f"assert main(['size', 'libfoo.so', '--by', '{view}']) == 0\n"
        "print({'pandas', 'matplotlib', 'lief', 'jinja2', 'numpy.ma'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=project, capture_output=True)
    assert done.stdout.endswith(b"set()\n"), done.stdout[-99:] + done.stderr
