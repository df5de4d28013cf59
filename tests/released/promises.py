"""Checks against what has been released. tests/fixtures/released/README.md describes the fixtures."""

import inspect
import json

import typer

from tests.support import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "released"
_JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_JSON_TYPES |= {list: "list", dict: "object"}


def released(name):
    return json.loads((RELEASED / f"{name}.json").read_text())


def assert_released_fields(name, document):
    """Each object in `document` has the fields that `name` was released with, and each has its released type."""
    assert_all_released_fields(name, [document], needs_every_field=False)


def assert_all_released_fields(name, documents, needs_every_field=True):
    """As `assert_released_fields`, and each released field is also in one of `documents`."""
    fields = {path: types.split(" or ") for path, types in released("json_fields")[name].items()}
    seen = set()
    for document in documents:
        for path, found in _walk(document, "", fields):
            allowed = fields[path]
            fits = found in allowed or (found == "integer" and "number" in allowed)
            assert fits, f"{name}: {path} was released as {' or '.join(allowed)}, and is now {found}"
            if found != "absent":
                seen.add(path)
    if needs_every_field:
        assert sorted(fields.keys() - seen) == [], f"{name}: these released fields are gone"


def json_type(value):
    return _JSON_TYPES[type(value)]


def _walk(value, path, fields):
    """Yields the path and the type of each released field at or below `value`."""
    if path in fields:
        yield path, json_type(value)
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, f"{path}[]", fields)
    elif isinstance(value, dict):
        for child in (each for each in fields if each.rpartition(".")[0] == path and not each.endswith("[]")):
            key = child.rpartition(".")[2]
            if key == "*":
                for item in value.values():
                    yield from _walk(item, child, fields)
            elif key in value:
                yield from _walk(value[key], child, fields)
            else:
                yield child, "absent"


def describe_commands(app):
    """The arguments and flags of each command. Those of `workbench` itself are under ""."""
    group = typer.main.get_command(app)
    described = {}
    for name, command in {"": group, **group.commands}.items():
        arguments, flags = [], {}
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                arguments.append({"required": parameter.required, "repeats": parameter.nargs == -1})
                continue
            for flag in (*parameter.opts, *parameter.secondary_opts):
                flags[flag] = {
                    "long_name": max(parameter.opts, key=len),
                    "takes_value": not parameter.is_flag,
                    "required": parameter.required,
                    "repeats": parameter.multiple,
                }
        described[name] = {"arguments": arguments, "flags": flags}
    return described


def describe_parameters(function):
    return [
        {
            "name": each.name,
            "kind": each.kind.name,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for each in inspect.signature(function).parameters.values()
    ]
