"""Every command's real output against the published JSON Schema."""

import json
import os
import shlex
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator

from binheft.cli import COMMANDS
from tests.reports.commands import CASES, exit_code_of, make_project
from tests.tools import binheft

SCHEMA = json.loads((files("binheft.reports") / "schema.json").read_text())


def closed(schema):
    """The published schema leaves room for new fields. Here one that it lacks is an error."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    limit = {"additionalProperties": False} if "required" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | limit


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("project"))


@pytest.mark.parametrize("line", CASES)
def test_output_has_the_published_fields_and_no_others(project, line):
    environment = {**os.environ, "BINHEFT_CACHE": str(project / "cache")}
    command, *words = shlex.split(line)
    done = binheft(command, "--format", "json", *words, cwd=project, env=environment)
    assert done.returncode == exit_code_of(line), done.stderr
    output = json.loads(done.stdout)
    Draft202012Validator(SCHEMA).validate(output)
    own = {"$defs": closed(SCHEMA["$defs"]), "$ref": f"#/$defs/{CASES[line]}"}
    assert [error.message for error in Draft202012Validator(own).iter_errors(output)] == []


def test_the_schema_is_valid_and_every_command_has_a_case():
    Draft202012Validator.check_schema(SCHEMA)
    assert {line.split()[0] for line in CASES} == set(COMMANDS) - {"completion"}
    assert {choice["$ref"].split("/")[-1] for choice in SCHEMA["anyOf"]} == set(CASES.values())
    assert not Draft202012Validator(SCHEMA).is_valid({"schema": 1, "notes": [], "rows": []})
