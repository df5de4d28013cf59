import json
from operator import attrgetter

import pytest

from tests.released.documents import copy_session
from tests.released.promises import assert_released_fields, describe_parameters, released
from workbench import api

API = released("api")


def test_the_names_stay():
    assert set(API["names"]) <= set(api.__all__) & set(vars(api))


@pytest.mark.parametrize("name", API["signatures"])
def test_released_calls_still_fit(name):
    before, now = API["signatures"][name], describe_parameters(attrgetter(name)(api))
    positional = [parameter for parameter in before if parameter["kind"] != "KEYWORD_ONLY"]
    assert now[: len(positional)] == positional
    assert [parameter for parameter in before if parameter not in now] == []
    added = [parameter for parameter in now if parameter not in before]
    assert all(parameter["default"] is not None or parameter["kind"].startswith("VAR_") for parameter in added)


def test_what_a_session_gives_keeps_its_attributes(tmp_path):
    session, newer = (api.open_session(copy_session(name, tmp_path)) for name in ("format_1", "format_2"))
    objects = {
        "Session": [session],
        "Run": [*session.runs, session.run(), session.run(id=2), *newer.runs],
        "Kernel": [kernel for run in session.runs for kernel in run.kernels],
        "Trial": [trial for run in session.runs for trial in run.trials],
        "Finding": [finding for run in session.runs for finding in run.findings],
        "Module": newer.run(4).modules,
        "Op": newer.run(4).ops,
        "StepKind": newer.run(4).step_kinds,
    }
    for name, attributes in API["attributes"].items():
        assert objects[name]
        for each in objects[name]:
            assert isinstance(each, getattr(api, name))
            for attribute, allowed in attributes.items():
                types = {kind.__name__ for kind in type(getattr(each, attribute)).__mro__}
                assert types & set(allowed.split(" or ")), f"{name}.{attribute}"
    assert_released_fields("show", {"schema": 1, "runs": json.loads(json.dumps([run.summary for run in session.runs]))})


def test_errors_keep_their_base_class_and_details(tmp_path):
    assert all(issubclass(kind, api.WorkbenchError) for kind in (api.InputError, api.SetupError, api.ScriptError))
    with pytest.raises(api.InputError) as raised:
        api.open_session(tmp_path / "missing.kwb")
    assert isinstance(raised.value.details, str)
