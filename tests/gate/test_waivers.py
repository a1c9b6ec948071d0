"""A waiver counts only from the commits of the change itself."""

import pytest

from tests.gate.driver import budget, cli, commit, configure, git

WAIVED = "Explain\n\nBinary-Size: it is faster"


def passes(*flags):
    return {0: True, 1: False}[cli("gate", "--baseline=old/libfoo.so", *flags).status]


@pytest.fixture(params=["main", "master"])
def trunk(request, pair):
    """The build has grown, and a branch is checked out that has no commit yet."""
    configure("[gate]\nallow_waivers = true\n" + budget("build/libfoo.so", "rodata", max_growth=0))
    git("init", "--quiet", f"--initial-branch={request.param}")
    commit("Start")
    commit(WAIVED)
    git("switch", "--quiet", "--create", "change")
    return request.param


def waive_on(branch):
    git("switch", "--quiet", branch)
    commit(WAIVED)
    git("switch", "--quiet", "change")


def test_a_branch_does_not_inherit_the_waiver_that_it_starts_on(trunk):
    assert not passes()
    commit(WAIVED)
    assert passes()


def test_catching_up_with_the_main_branch_brings_none_of_its_waivers(trunk):
    fork = git("rev-parse", "HEAD")
    commit("Grow")
    waive_on(trunk)
    git("merge", "--quiet", "--no-edit", trunk)
    assert not passes() and not passes(f"--since={fork}")
    git("switch", "--quiet", "--detach")
    assert not passes()


def test_catching_up_keeps_the_waiver_of_the_branch(trunk):
    commit(WAIVED + " here")
    waive_on(trunk)
    git("merge", "--quiet", "--no-edit", trunk)
    assert passes()


def test_merging_another_branch_brings_none_of_its_waivers(trunk):
    git("branch", "other")
    commit("Grow")
    waive_on("other")
    git("merge", "--quiet", "--no-edit", "other")
    assert not passes()


@pytest.mark.parametrize("detach", [[], ["--detach"]], ids=["landed", "pull request"])
def test_the_merge_of_a_branch_has_the_waivers_of_all_its_commits(trunk, detach):
    commit(WAIVED)
    commit("Tidy up")
    git("switch", "--quiet", *detach, trunk)
    git("merge", "--quiet", "--no-ff", "--no-edit", "change")
    assert passes()
