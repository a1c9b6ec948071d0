"""binheft history."""

import pytest

from tests.revisions.test_compare import PROGRAM, work
from tests.tools import binheft, binheft_json, refusal, run


def column(result, name: str) -> list:
    return [row[name] for row in result["rows"]]


def test_it_names_the_commits_and_symbols_that_moved_a_metric(repo, tmp_path):
    repo.add_table("small", 1024)
    repo.commit("Only words", {"README": "words"})
    largest = repo.add_table("large", 40960)
    repo.commit("Shrink it", {"small.c": "const char small[512] = {1};"})
    for metric in ("RODATA", "section:.rodata"):
        result = binheft_json("history", "HEAD~4..HEAD", "--metric", metric)
        assert column(result, "commit") == repo.git("rev-list", "--reverse", "HEAD").split()
        assert column(result, "delta")[2:] == [0, 40960, -512]
        assert column(result, "moved") == [False, True, False, True, True]
        assert result["rows"][3]["causes"][0].items() >= {"name": "large", "delta": 40960}.items()
    headline = binheft("history", "HEAD~4..HEAD", "--metric", "rodata").stdout.splitlines()[0]
    assert f'+40.0 KiB, at {largest[:8]} "Add large"' in headline
    binheft("history", "HEAD~4..HEAD", "--metric", "rodata", "--output", tmp_path / "chart.svg")
    assert "+40.0 KiB" in (tmp_path / "chart.svg").read_text()
    assert "did you mean" in binheft("history", "HEAD~4..", "--metric", "section:.rodta").stderr


def test_a_commit_that_does_not_build_is_a_gap(repo):
    repo.add_table("table", 64)
    repo.commit("Break", {"table.c": "#error"})
    repo.add_table("table", 4160)
    result = binheft_json("history", "HEAD~2..HEAD", "--metric", "rodata")
    assert column(result, "delta") == [None, None, 4096]
    assert column(result, "commits") == [0, 0, 2]
    assert "failed with exit status 1" in result["rows"][1]["error"]
    assert binheft("history", "HEAD~2..HEAD~").returncode == 2


def test_a_long_line_is_sampled_and_says_so(repo):
    commits = [repo.add_table("table", 64 * size) for size in range(1, 8)]
    result = binheft_json("history", "HEAD~6..HEAD", "--metric", "rodata", "--builds", "3")
    assert column(result, "commit") == commits[::3]
    assert column(result, "delta") == [None, 192, 192]
    assert column(result, "commits") == [0, 3, 3]
    assert "3 of 7 revisions" in result["notes"][0]


def test_a_branch_starts_at_its_fork_and_may_end_at_the_working_tree(repo):
    fork = repo.add_table("table", 64)
    repo.git("branch", "feature")
    repo.add_table("elsewhere", 9000)
    repo.git("switch", "-q", "feature")
    own = repo.add_table("table", 128)
    repo.write({"table.c": "const char table[256] = {1};"})
    result = binheft_json("history", "main", "--metric", "rodata")
    assert column(result, "commit") == [fork, own, None]
    assert column(result, "delta") == [None, 64, 128]
    assert "over 1 commit and the working tree" in binheft("history", "main").stdout


def test_a_map_beside_the_file_lets_it_follow_a_static_library(repo):
    command = (
        "gcc -c -fPIC *.c; ar rc libt.a table.o; "
        "gcc -shared base.o -u table libt.a -Wl,-Map=x.so.map -o x.so"
    )
    repo.write({"binheft.toml": f'[build]\ncommand = "{command}"\nartifacts = "x.so"'})
    repo.add_table("table", 64)
    repo.add_table("table", 4160)
    result = binheft_json("history", "HEAD~..HEAD", "--metric", "library:libt.a")
    assert column(result, "delta") == [None, 4096]


def test_memory_moves_only_beyond_the_noise(repo):
    repo.commit("Small", PROGRAM | work(4096))
    repo.commit("Only words", {"README": "words"})
    repo.commit("Large", work(4096 + 2**20))
    result = binheft_json("history", "HEAD~2..HEAD", "--metric", "private", "--runs", "3")
    assert column(result, "moved") == [False, False, True]
    assert result["rows"][2]["delta"] == pytest.approx(2**20, abs=8192)


def test_bad_input_is_refused_before_any_build(repo):
    repo.add_table("table", 64)
    assert "older revision goes first" in refusal("history", "HEAD..HEAD~")
    assert "did you mean 'rodata'" in refusal("history", "HEAD~..", "--metric", "rodta")
    assert "'run' is missing" in refusal("history", "HEAD~..", "--metric", "rss")
    assert "--builds" in refusal("history", "HEAD~..", "--builds", "1")
    assert "--runs" in refusal("history", "HEAD~..", "--runs", "-1")


def test_a_library_weighs_what_the_gate_says_and_is_unknown_without_a_map(repo):
    command = "gcc -g -c -fPIC *.c; ar rc libt.a table.o; gcc -shared base.o -u table libt.a @more"
    config = f'[build]\ncommand = "{command} -o x.so"\nartifacts = "x.so"'
    repo.commit("No map", {"binheft.toml": config, "more": "", "table.c": "char table[64];"})
    repo.commit("A map", {"more": "-Wl,-Map=x.so.map"})
    repo.add_table("table", 4160)
    result = binheft_json("history", "HEAD~2..HEAD", "--metric", "library:libt.a")
    run("sh", "-ec", f"{command} -o x.so")
    gate = binheft_json("gate", "x.so", "--map", "x.so.map", "--max", "library:libt.a=1M")
    assert column(result, "value")[::2] == [None, gate["budgets"][0]["value"]]
    assert "linker map" in result["rows"][0]["error"]


def test_the_namespaces_of_a_stripped_revision_are_unknown(repo):
    config = '[build]\ncommand = "g++ -shared -fPIC n.cpp @more -o x.so"\nartifacts = "x.so"'
    source = "namespace n { [[gnu::used]] static char table[4096]; }"
    repo.commit("Stripped", {"binheft.toml": config, "more": "-s", "n.cpp": source})
    repo.commit("Not stripped", {"more": ""})
    repo.commit("Only words", {"README": "words"})
    result = binheft_json("history", "HEAD~2..HEAD", "--metric", "namespace:n")
    assert column(result, "value") == [None, 4096, 4096]


def test_a_step_is_traced_to_its_edit_also_from_the_cache(repo):
    library = "static const int table[4000] = {1}; int look_up(int i) { return table[i]; }"
    user = "int look_up(int); int use(int i) {{ return {}; }}".format
    command = (
        "gcc -O1 -g -fPIC -c dep/dep.c use.c && ar rc libdep.a dep.o && "
        'gcc -shared use.o libdep.a -o "$BINHEFT_BUILD/libdemo.so"'
    )
    config = f"[build]\ncommand = '{command}'\nartifacts = '$BINHEFT_BUILD/libdemo.so'\n"
    repo.commit("Vendor", {"binheft.toml": config, "dep/dep.c": library, "use.c": user("i")})
    repo.commit("Use it", {"use.c": user("look_up(i) + 1")})
    for _ in ("built", "cached"):
        cause = binheft_json("history", "HEAD~1..HEAD", "--metric=vm")["rows"][1]["causes"][0]
        assert (cause["name"], cause["source"], cause["dependency"]) == ("use", "use.c", "dep/")
        assert cause["delta"] > 16000
    causes = binheft_json("compare", "--revisions", "HEAD~1..HEAD")["causes"]
    assert (causes["rows"][0]["name"], causes["rows"][0]["source"]) == ("use", "use.c")
