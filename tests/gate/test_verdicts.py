"""When the gate passes, warns and fails, and what it says then."""

import re
import shutil
from pathlib import Path

import pytest

from tests.gate.driver import (
    CORE,
    LOOKUP,
    TABLE,
    budget,
    cli,
    commit,
    configure,
    fat_library,
    git,
    library,
    refused,
    report,
    unknown,
    with_table,
)
from tests.tools import run

NEW, OLD = "build/libfoo.so", "--baseline=old/libfoo.so"


def statuses(*words):
    return [(own["path"], own["status"]) for own in report("gate", *words)["budgets"]]


@pytest.mark.parametrize(
    ("flags", "status", "broken", "excess"),
    [
        ("--max rodata=11000", "pass", None, 0),
        ("--max rodata=10999", "fail", "max", 1),
        ("--warn rodata=10999 --max rodata=11000", "warn", "warn", 1),
        ("--warn rodata=1 --max rodata=10000", "fail", "max", 1000),
        ("--max-growth rodata=1000", "pass", None, 0),
        ("--max-growth rodata=999", "fail", "max_growth", 1),
        ("--max-growth rodata=10%", "pass", None, 0),
        ("--max-growth rodata=9.99%", "fail", "max_growth", 1),
        ("--warn-growth rodata=0", "warn", "warn_growth", 1000),
    ],
)
def test_a_limit_holds_to_the_byte(flags, status, broken, excess):
    with_table("old/libfoo.so", 10000)
    (check,) = report("gate", with_table(NEW, 11000), OLD, *flags.split())["budgets"]
    assert (check["value"], check["baseline"], check["delta"]) == (11000, 10000, 1000)
    assert (check["status"], check["broken"], check["excess"]) == (status, broken, excess)


def test_shrinking_passes(pair):
    result = report("gate", "old/libfoo.so", "--baseline", NEW, "--max-growth=rodata=0")
    assert (result["verdict"], result["budgets"][0]["delta"]) == ("pass", -TABLE)


def test_a_failure_names_budget_excess_symbol_and_source(pair):
    cli("snapshot", NEW, "--output", "new.binheft")
    cli("snapshot", "old/libfoo.so", "--output", "old.binheft")
    for new, old in ((NEW, OLD), ("new.binheft", "--baseline=old.binheft")):
        first = cli("gate", new, old, "--max-growth=rodata=16k").out.splitlines()[0]
        assert first.startswith("FAIL: rodata of ")
        assert first.endswith(
            "libfoo.so grew by 40.0 KiB, 24.0 KiB over its max_growth of 16.0 KiB. "
            "Largest growth: lookup_table in src/table.c (+40.0 KiB)."
        )
    (check,) = report("gate", NEW, "--max=rodata=1k")["budgets"]
    assert check["symbols"] == [{"name": "lookup_table", "source": "src/table.c", "bytes": TABLE}]
    assert check["sources"] == [{"name": "src/table.c", "bytes": TABLE}]


def test_the_saving_offered_is_what_a_relink_gives():
    flags = "-g -fvisibility=hidden -fdata-sections"
    sources = {"core_c": '__attribute__((visibility("default")))' + CORE, "table_c": LOOKUP}
    library(NEW, flags, **sources)
    (check,) = report("gate", NEW, "--max=rodata=1k")["budgets"]
    (saving,) = check["savings"]
    assert "Savings that would cover the excess" in cli("gate", NEW, "--max=rodata=1k").out
    library(NEW, f"{flags} -Wl,--gc-sections", **sources)
    (after,) = report("gate", NEW, "--max=rodata=1k")["budgets"]
    assert (saving["kind"], saving["bytes"]) == ("unreferenced-data", TABLE)
    assert check["value"] - after["value"] == TABLE


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (budget("build/*.dll", "file", max=1), "'build/*.dll' matches nothing"),
        (budget("build/libfo.so", "file", max=1), "did you mean 'libfoo.so' in build?"),
        (budget("biuld/libfoo.so", "file", max=1), "did you mean 'build'?"),
        (budget(NEW, "rodta", max=1), "did you mean 'rodata'?"),
        (budget(NEW, ".rodata", max=1), "did you mean 'section:.rodata'?"),
        (budget(NEW, "section:.rodta", max=1), "did you mean '.rodata'?"),
        (budget(NEW, "file", max_grwoth=1), "did you mean 'max_growth'?"),
        (budget(NEW, "file"), "has no limit"),
        (budget(NEW, "file", max_growth=1), "growth needs a baseline"),
        (budget(NEW, "file", max="2%"), "only max_growth can take"),
        (budget("*.c", "file", max=1), "is a text file"),
        ('[gate]\nbaseline="gone"\n' + budget(NEW, "file", max=1), "the baseline is missing"),
        ('[[budget]]\nmetric="file"\nmax=1', "names no file"),
        ("[[budgets]]\n", "did you mean 'budget'?"),
        ("[gate]\n", "has no budgets"),
        ('[[forbid]]\npath="build"', "forbids nothing"),
    ],
)
def test_it_cannot_pass_by_accident(pair, config, message):
    configure(config)
    assert message in refused("gate")


def test_a_given_file_is_checked_by_its_own_budgets_only():
    for name in ("x86", "arm"):
        with_table(f"{name}/libfoo.so", 2000)
    config = budget("x86/*.so", "rodata", max=3000) + budget("arm/*.so", "rodata", max=1000)
    configure(config)
    assert statuses() == [("x86/libfoo.so", "pass"), ("arm/libfoo.so", "fail")]
    assert statuses("x86/libfoo.so") == [("x86/libfoo.so", "pass")]
    assert "[[budget]] 2 needs files that were not given" in cli("gate", "x86/libfoo.so").out
    shutil.copy("x86/libfoo.so", "foo.bin")
    assert "foo.bin: no budget" in refused("gate", "foo.bin")
    configure(config + budget("x86/libfo.so", "rodata", max=1))
    assert "did you mean 'x86/libfoo.so'?" in unknown("x86/libfoo.so")


def test_a_snapshot_meets_the_same_budgets_as_its_files():
    for name in ("build/liba.so", "build/x/y/libb.so"):
        with_table(name, 2000)
    configure(budget("build/**/*.so", "rodata", max=1000) + budget("build/x/*/*", "code", max="1M"))
    cli("snapshot", "--output", "all.binheft")
    expected = statuses()
    shutil.rmtree("build")
    assert statuses("all.binheft") == expected
    assert len(expected) == 3
    configure(budget("build/z/*/libb.so", "rodata", max="1M"))
    assert "matches nothing given" in refused("gate", "all.binheft")


def test_links_to_one_library_count_once():
    with_table("build/libfoo.so.1.2", 2000)
    Path(NEW).symlink_to("libfoo.so.1.2")
    configure(budget("build/libfoo*", "rodata", max=2000, total=True))
    assert report("gate")["budgets"][0]["value"] == 2000


@pytest.mark.parametrize("baseline", ["old", "old.binheft"])
def test_a_total_counts_files_that_came_and_went(baseline):
    for name, size in {"old/liba.so": 1000, "old/libgone.so": 5000, "old/x/libx.so": 9000}.items():
        with_table(name, size)
    for name, size in {"build/liba.so": 1200, "build/libnew.so": 5000}.items():
        with_table(name, size)
    cli("snapshot", *Path("old").rglob("*.so"), "--output", "old.binheft")
    configure(
        budget("build/*.so", "rodata", max_growth=200, total=True)
        + budget("build/libnew.so", "rodata", max_growth=200)
    )
    total, new = report("gate", "--baseline", baseline)["budgets"]
    assert (total["baseline"], total["value"], total["status"]) == (6000, 6200, "pass")
    assert (new["delta"], new["status"]) == (5000, "fail")
    # Half of a total would pass too easily.
    assert "for this file alone" in refused("gate", "build/liba.so", "--baseline", baseline)


def test_a_baseline_of_other_files_is_refused(pair):
    for name in ("liba.so", "libb.so"):
        shutil.copy(NEW, name)
    cli("snapshot", "liba.so", "libb.so", "--output", "other.binheft")
    message = refused("gate", NEW, "--baseline=other.binheft", "--max-growth=file=1M")
    assert "the baseline has nothing like build/libfoo.so" in message


def test_another_compiler_architecture_or_stripping_is_pointed_out(pair):
    library("clang/libfoo.so", "-g", "clang", core_c=CORE)
    library("arm/libfoo.so", "--target=aarch64-linux -fuse-ld=lld -nostdlib", "clang", core_c=CORE)
    run("strip", "old/libfoo.so", "-o", "libfoo.so")
    for file, note in {
        "clang/libfoo.so": "The compiler of clang/libfoo.so changed",
        "arm/libfoo.so": "from x86_64 to arm64",
        "libfoo.so": "is stripped in this build only",
    }.items():
        assert note in " ".join(report("gate", file, OLD, "--max-growth=code=1M")["notes"])
    assert report("gate", NEW, OLD, "--max-growth=code=1M")["notes"] == []


def test_a_trailer_waives_growth_where_the_config_allows(pair):
    growth = budget(NEW, "rodata", max_growth="1k")
    configure("[gate]\nallow_waivers = true\n" + growth)
    assert cli("gate", OLD).status == 1
    git("init", "--quiet")
    base = commit("Start\n\nBinary-Size: an earlier reason")
    commit("Mention that\nBinary-Size: in the subject is no trailer")
    assert cli("gate", OLD).status == 1
    waiver = commit("Add a table\n\nbinary-size: faster\n  look-ups")
    result = report("gate", OLD)
    assert (result["verdict"], result["budgets"][0]["status"]) == ("pass", "waived")
    assert result["waivers"] == [{"commit": waiver[:7], "reason": "faster look-ups"}]
    assert 'waived: "faster look-ups"' in cli("gate", OLD, "--format=markdown").out

    configure(growth)
    assert "does not set allow_waivers" in report("gate", OLD)["notes"][0]
    assert cli("gate", OLD).status == 1
    configure("[gate]\nallow_waivers = true\n" + growth + 'max = "39k"')
    assert cli("gate", OLD).status == 1

    configure("[gate]\nallow_waivers = true\n" + growth)
    commit("Give no reason\n\nBinary-Size:")
    assert cli("gate", OLD).status == 1
    assert len(report("gate", OLD, "--since", base)["waivers"]) == 1
    assert "no such commit" in refused("gate", OLD, "--since", "nowhere")


def test_a_build_is_not_silently_its_own_baseline(pair):
    growth = "--max-growth=rodata=0"
    assert "is empty" in refused("gate", NEW, "--baseline", "", growth)
    assert "is its own baseline" in report("gate", NEW, "--baseline=build", growth)["notes"][0]


def test_a_new_library_is_growth_however_it_is_named():
    with_table("build/libcore.so", 9000)
    configure('[gate]\nbaseline="b.binheft"\n' + budget("build/*.so", "rodata", max_growth=100))
    cli("snapshot", "--output=b.binheft")
    with_table("build/libnew.so", 5000)
    shutil.copytree("build", "elsewhere")
    for files in ([], ["build/libnew.so"], ["elsewhere/libnew.so"], ["build"]):
        assert report("gate", *files)["budgets"][-1]["delta"] == 5000, files
    Path("build/libcore.so").unlink()
    assert report("gate")["budgets"][0]["delta"] == -4000


@pytest.mark.parametrize("baseline", ["old", "old.zip", "folder.binheft", "files.binheft"])
@pytest.mark.parametrize("path", ["build/core/**/*.so", "build/core"])
def test_a_deletion_elsewhere_pays_for_nothing(baseline, path):
    for name, size in {"core/liba.so": 1000, "tests/libt.so": 9000, "libu.so": 10}.items():
        with_table(f"old/{name}", size)
    shutil.make_archive("old", "zip", "old")
    cli("snapshot", "old", "--output=folder.binheft")
    cli("snapshot", *Path("old").rglob("*.so"), "--output=files.binheft")
    with_table("build/core/liba.so", 5000)
    configure(budget(path, "rodata", max_growth=100, total=True))
    assert report("gate", "--baseline", baseline)["budgets"][0]["delta"] == 4000


def test_a_total_is_not_credited_with_a_file_that_was_only_not_given():
    with_table("a.so", 1000)
    with_table("b.so", 9000)
    cli("snapshot", "a.so", "b.so", "--output=b.binheft")
    configure('[[budget]]\nmetric = "rodata"\ntotal = true\nmax_growth = 100')
    with_table("a.so", 5000)
    assert report("gate", "a.so", "--baseline=b.binheft")["budgets"][0]["delta"] == 4000


@pytest.mark.parametrize("metric", ["rodata", "global_data", "section:.rodata"])
def test_savings_of_namesakes_cover_the_excess_as_a_relink_shows(metric):
    dead = (
        "static const int table[1024] = {1};"
        '__attribute__((visibility("hidden"))) int dead_%s(int i) { return table[i]; }'
    )
    sources = {"core_c": 'const char *name = "core";', "one_c": dead % "one", "two_c": dead % "two"}
    library(NEW, "-g -O0", **sources)
    (check,) = report("gate", NEW, f"--max={metric}=1k")["budgets"]
    assert [own["name"] for own in check["symbols"][:2]] == ["table (one.c)", "table (two.c)"]
    (saving,) = check["savings"]
    library(NEW, "-g -O0 " + " ".join(re.findall(r" (-[\w,-]+)", saving["fix"])), **sources)
    (after,) = report("gate", NEW, f"--max={metric}=1k")["budgets"]
    assert after["status"] == "pass" and check["excess"] <= saving["bytes"] == 8192


def test_what_a_rule_names_within_a_given_folder_is_checked():
    with_table("build/liba.so", 10)
    with_table("build/core/libb.so", 9000)
    passing = budget("build/*.so", "rodata", max=100)
    configure(passing + budget("build/core", "rodata", max=100))
    assert statuses("build") == statuses() == [("build/liba.so", "pass"), ("build/core", "fail")]
    Path("build/core/libb.so").write_text("")
    configure(passing + budget("build/core/libb.so", "rodata", max=100))
    assert "libb.so" in unknown("build")


def test_a_slice_that_was_dropped_pays_for_nothing_and_a_new_one_is_growth():
    for folder in ("old", "new"):
        Path(folder).mkdir()
    fat_library("old/a.dylib", "const char table[9000] = {1};")
    fat_library("both.dylib", "const char table[9500] = {1};")
    shutil.copy("arm64.thin", "new/a.dylib")
    cli("snapshot", "old/a.dylib", "--output=old.binheft")
    for new, old, growth in [
        ("new/a.dylib", "old/a.dylib", 500),
        ("new/a.dylib", "old.binheft", 500),
        ("new", "old", 500),
        ("both.dylib", "new/a.dylib", 9500),
    ]:
        (check,) = report("gate", new, "--baseline", old, "--max-growth=rodata=0")["budgets"]
        assert check["delta"] == sum(own["bytes"] for own in check["symbols"]) == growth


def test_a_file_moves_by_pages_so_a_close_saving_is_not_promised():
    library(NEW, "-g -fvisibility=hidden", table_c=LOOKUP)
    size = report("gate", NEW, "--max=stripped=1M")["budgets"][0]["value"]
    for excess, words in {
        9000: "would cover the",
        TABLE - 99: "may cover",
        TABLE + 9000: "part",
    }.items():
        assert words in cli("gate", NEW, f"--max=stripped={size - excess}").out
    savings = report("gate", NEW, "--max=stripped=1")["budgets"][0]["savings"]
    assert [saving["lever"] for saving in savings] == ["collect"]
