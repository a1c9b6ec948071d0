"""The action and the example workflows: linted, and their steps run on a local repository.

What only GitHub or GitLab can do is played by stand-ins: the installers, the cache and `gh`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.gate.driver import CORE, LOOKUP, TABLE, budget, commit, configure, git
from tests.tools import ROOT, run

EXAMPLES = ROOT / "examples" / "ci"
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
GITLAB = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())["size"]
CMAKE = """cmake_minimum_required(VERSION 3.16)
project(foo C)
file(GLOB sources *.c)
add_library(foo SHARED ${sources})
"""
GH = """#!/bin/sh
case "$*" in
  *--silent*) echo "$*" >> "$GH_DATA/calls"; cp comment.md "$GH_DATA/body" ;;
  */pulls*) cat "$GH_DATA/pulls" ;;
  */comments*) cat "$GH_DATA/comments" ;;
esac
"""


def steps_of(workflow):
    (job,) = yaml.safe_load((EXAMPLES / workflow).read_text())["jobs"].values()
    return job["steps"]


def shell(script, **variables):
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture
def pull_request(tmp_path, monkeypatch):
    """main has a library and no config. The branch adds the config, and then the table."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name, script in {
        "pipx": '#!/bin/sh\ntest -f "$2/pyproject.toml"',
        "pip": "#!/bin/sh",
        "binheft": f'#!/bin/sh\nexec "{sys.executable}" -m binheft "$@"',
        "gh": GH,
    }.items():
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    git("init", "--quiet", "--initial-branch=main", "repository")
    monkeypatch.chdir("repository")
    for name, text in {"CMakeLists.txt": CMAKE, "core.c": CORE, ".gitignore": "build"}.items():
        Path(name).write_text(text)
    commit("Start")
    git("switch", "--quiet", "--create", "change")
    configure(
        '[gate]\nbaseline = "baseline.binheft"\nallow_waivers = true\n'
        + budget("build/libfoo.so", "rodata", max_growth="16k")
    )
    Path("table.c").write_text(LOOKUP)
    commit("Add a table")
    commit("Tidy up")


def check_out_merge():
    git("switch", "--quiet", "--detach", "main")
    git("merge", "--quiet", "--no-ff", "--no-edit", "change")


class Job:
    """One run of the action, with the inputs of the example workflow, on a fresh machine."""

    def __init__(self, folder, event, **inputs):
        self.temp, self.cache = folder / "temp", folder / "cache"
        for stale in (self.temp, "build"):
            shutil.rmtree(stale, ignore_errors=True)
        self.temp.mkdir()
        self.cache.mkdir(exist_ok=True)
        defaults = {name: own.get("default") for name, own in ACTION["inputs"].items()}
        inputs = defaults | steps_of("github-size.yml")[-1]["with"] | inputs
        self.values = {f"inputs.{name}": value for name, value in inputs.items()}
        self.values["github.event_name"] = event
        self.ran, self.log, self.status = [], "", 0
        for step in ACTION["runs"]["steps"]:
            if not self.status and self._applies(step):
                self.ran.append(step["name"])
                outputs = self._run(step) if "run" in step else self._use(step)
                self.values |= {f"steps.{step.get('id')}.outputs.{k}": v for k, v in outputs}

    def filled(self, text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: self.values[match[1]], text)

    def _applies(self, step):
        if "if" not in step:
            return True
        name, operator, literal = step["if"].split()
        return (self.values[name] == literal.strip("'")) == (operator == "==")

    def _run(self, step):
        output = self.temp / "output"
        output.write_text("")
        done = shell(
            step["run"],
            GITHUB_ACTION_PATH=str(ROOT),
            GITHUB_OUTPUT=str(output),
            GITHUB_STEP_SUMMARY=str(self.temp / "summary.md"),
            GITHUB_WORKSPACE=os.getcwd(),
            RUNNER_TEMP=str(self.temp),
            **{name: self.filled(value) for name, value in step.get("env", {}).items()},
        )
        self.status, self.log = done.returncode, self.log + done.stdout + done.stderr
        return [line.split("=", 1) for line in output.read_text().splitlines()]

    def _use(self, step):
        given = {name: self.filled(value) for name, value in step["with"].items()}
        if "upload-artifact" in step["uses"]:
            self.artifact = given["name"], Path(given["path"])
            return []
        kept = self.cache / given["key"]
        if "cache/save" in step["uses"]:
            shutil.copy(given["path"], kept)
        elif kept.exists():
            shutil.copy(kept, given["path"])
        return [("cache-hit", "true" if kept.exists() else "")]


def test_the_workflows_and_the_action_pass_actionlint():
    places = os.pathsep.join([os.environ["PATH"], str(ROOT / ".cache" / "tools" / "bin")])
    actionlint = shutil.which("actionlint", path=places) or "actionlint"
    git("init", "--quiet")
    workflows = Path(".github/workflows")
    workflows.mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", ".")
    for example in EXAMPLES.glob("github-*.yml"):
        text = example.read_text().replace("OWNER/binheft@COMMIT", "./")
        (workflows / example.name).write_text(text)
    # actionlint reads only the inputs of an action, so its steps are given as a workflow's.
    called = {
        "on": {
            "workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}
        },
        "jobs": {"steps": {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}},
    }
    (workflows / "steps.yml").write_text(yaml.safe_dump(called))
    assert len(list(workflows.iterdir())) == 3
    assert run(actionlint) == ""


def test_the_action_fails_a_pull_request_with_the_cause(pull_request, tmp_path):
    check_out_merge()
    head = git("rev-parse", "HEAD")
    job = Job(tmp_path, "pull_request")
    assert (job.status, job.ran[-1]) == (1, "Pass or fail"), job.log
    assert re.search(r"^::error .*file=table\.c.*lookup_table", job.log, re.M)
    assert "lookup_table in table.c" in (job.temp / "summary.md").read_text()
    name, folder = job.artifact
    assert name == steps_of("github-size-comment.yml")[0]["with"]["name"]
    assert folder == Path(job.filled(ACTION["outputs"]["reports"]["value"]))
    assert sorted(os.listdir(folder)) == ["junit.xml", "report.html", "report.json", "report.md"]
    assert json.loads((folder / "report.json").read_text())["budgets"][0]["delta"] == TABLE
    assert (git("rev-parse", "HEAD"), git("status", "--porcelain")) == (head, "")
    assert not list(job.cache.iterdir())


def test_a_waived_change_lands_and_its_snapshot_is_the_next_baseline(pull_request, tmp_path):
    commit("Explain\n\nBinary-Size: the table is faster")
    commit("Tidy up again")
    git("switch", "--quiet", "main")
    git("merge", "--quiet", "--no-ff", "--no-edit", "change")
    push = Job(tmp_path, "push")
    assert push.status == 0 and "the table is faster" in push.log, push.log
    assert git("branch", "--show-current") == "main"

    git("switch", "--quiet", "change")
    Path("more.c").write_text("const char more[20000] = {1};")
    commit("Add more")
    check_out_merge()
    job = Job(tmp_path, "pull_request")
    assert "Build the base commit" in push.ran and "Build the base commit" not in job.ran
    assert job.status == 1 and "Largest growth: more in more.c" in job.log


def test_the_action_does_not_pass_what_it_could_not_measure(pull_request, tmp_path):
    build = "mkdir -p build; gcc -shared *.c -o build/libfoo.so"
    job = Job(tmp_path, "pull_request", build=build, base="nowhere")
    assert job.status == 2 and "fetch-depth: 0" in job.log

    configure(budget("build/libfoo.so", "section:.nothing", max=1))
    commit("Misname a section")
    job = Job(tmp_path, "pull_request", build=build)
    assert job.status == 2 and "has no section" in (job.artifact[1] / "report.md").read_text()

    configure("[[budgets]]")
    commit("Misname a table")
    job = Job(tmp_path, "pull_request", build=build)
    assert job.status == 2 and "could not measure" in (job.artifact[1] / "report.md").read_text()

    # If git cannot come back from the base, the base must not be measured as the change.
    job = Job(tmp_path, "pull_request", build=f"{build}; echo >> binheft.toml")
    assert job.status != 0 and job.ran[-1] == "Build the base commit"


def test_the_comment_is_posted_once_and_then_updated(pull_request, tmp_path):
    step = steps_of("github-size-comment.yml")[-1]
    Path("report").mkdir()
    Path("report/report.md").write_text("### Fail $(touch run)\n")

    def calls(sha, *pages):
        (tmp_path / "pulls").write_text(json.dumps([{"number": 7, "head": {"sha": "abc"}}]))
        (tmp_path / "comments").write_text("".join(map(json.dumps, pages)))
        (tmp_path / "calls").write_text("")
        variables = {"SHA": sha, "GITHUB_REPOSITORY": "o/r", "GH_DATA": str(tmp_path)}
        done = shell(step["run"], **step["env"] | variables)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "calls").read_text()

    mark = step["env"]["MARK"]
    quoted = {"id": 1, "user": {"login": "someone"}, "body": mark}
    ours = {"id": 2, "user": {"login": "github-actions[bot]"}, "body": f"{mark}\nold"}
    assert "POST repos/o/r/issues/7/comments " in calls("abc", [quoted])
    assert (tmp_path / "body").read_text() == f"{mark}\n### Fail $(touch run)\n"
    assert "PATCH repos/o/r/issues/comments/2 " in calls("abc", [quoted], [ours])
    assert calls("an older commit", []) == ""


def merge_request(**variables):
    return shell(
        "\n".join(GITLAB["before_script"] + GITLAB["script"]),
        CI_COMMIT_SHA=git("rev-parse", "HEAD"),
        CI_MERGE_REQUEST_DIFF_BASE_SHA=git("rev-parse", "main"),
        CI_MERGE_REQUEST_TARGET_BRANCH_SHA="",
        **GITLAB["variables"] | variables,
    )


def test_the_gitlab_job_fails_a_merge_request_with_the_cause(pull_request):
    job, done = GITLAB, merge_request()
    assert done.returncode == 1, done.stderr
    reports = job["artifacts"]["reports"]
    failure = ElementTree.parse(reports["junit"]).find(".//failure")
    assert "lookup_table in table.c" in failure.get("message")
    assert f'metric="rodata"}} {TABLE}\n' in Path(reports["metrics"]).read_text()
    assert "lookup_table" in Path(job["artifacts"]["paths"][0]).read_text()


@pytest.fixture(params=["GitHub", "GitLab"])
def verdict(request, pull_request, tmp_path):
    """The status and the JUnit message of a change, on a main branch that has the table."""
    git("branch", "--force", "main")

    def run_job(build):
        if request.param == "GitLab":
            status, junit = merge_request(BUILD=build).returncode, "size.xml"
        else:
            job = Job(tmp_path, "pull_request", build=build, base="main")
            status, junit = job.status, job.artifact[1] / "junit.xml"
        return status, "".join(ElementTree.parse(junit).getroot().itertext())

    return run_job


def test_growth_in_a_submodule_fails(verdict, tmp_path, monkeypatch):
    for name, text in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", text)
    git("init", "--quiet", tmp_path / "inner")
    with chdir(tmp_path / "inner"):
        for size in (10, 50000):
            Path("dep.c").write_text(f"const char vendored[{size}] = {{1}};")
            commit("Resize")
    git("submodule", "--quiet", "add", tmp_path / "inner", "dep")
    git("-C", "dep", "checkout", "--quiet", "HEAD^")
    git("branch", "--force", "main", commit("Use it"))
    git("-C", "dep", "checkout", "--quiet", "-")
    commit("Update it")
    status, text = verdict("mkdir -p build; gcc -g -shared *.c dep/*.c -o build/libfoo.so")
    assert status == 1 and "vendored" in text


def test_the_only_library_is_renamed(verdict):
    Path("name").write_text("libfoo.so")
    git("branch", "--force", "main", commit("Name it"))
    Path("name").write_text("libbar.so")
    configure(budget("build/libbar.so", "rodata", max_growth="16k"))
    commit("Rename it")
    assert verdict("mkdir -p build; gcc -shared *.c -o build/$(cat name)")[0] == 0


def test_the_only_library_is_added(verdict):
    Path("new.c").write_text(LOOKUP)
    commit("Add it")
    status, text = verdict("mkdir -p build; gcc -g -shared new.c -o build/libfoo.so")
    assert status == 1 and "lookup_table" in text


def test_what_the_base_built_is_not_measured_as_the_change(verdict):
    Path("flags").write_text("-DN=1")
    Path("Makefile").write_text("build/libfoo.so: n.c\n\tcc -shared @flags n.c -o $@\n")
    Path("n.c").write_text("const char sized[N] = {1};")
    git("branch", "--force", "main", commit("Use make"))
    Path("flags").write_text("-DN=50000")
    commit("Change a flag")
    assert verdict("mkdir -p build; make")[0] == 1


def test_a_baseline_that_was_built_another_way_is_not_used(pull_request, tmp_path, monkeypatch):
    build = "mkdir -p build; gcc $EXTRA -shared *.c -o build/libfoo.so"
    assert Job(tmp_path, "push", build=build).status == 0
    commit("Go on")

    def builds_the_base(build=build, **variables):
        with monkeypatch.context() as changed:
            for name, value in variables.items():
                changed.setenv(name, value)
            return "Build the base commit" in Job(tmp_path, "pull_request", build=build).ran

    assert not builds_the_base(UNRELATED="1")
    assert builds_the_base(ImageVersion="2") and builds_the_base(EXTRA="-O2")
    assert builds_the_base(build + " -Os")
    shutil.copy(shutil.which("echo"), tmp_path / "bin" / "chip-none-gcc")
    assert builds_the_base()
