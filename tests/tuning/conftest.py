import uuid

import pytest

from tests.capturing import SCRIPTS, capture, processes_marked, require_interpreter, wait_until


@pytest.fixture(scope="session")
def captured(tmp_path_factory):
    require_interpreter()
    return capture(tmp_path_factory.mktemp("faulty"), SCRIPTS / "faulty_kernels.py", steps=2)


@pytest.fixture
def path(captured, tmp_path):
    return captured.copy_to(tmp_path)


@pytest.fixture
def mark(monkeypatch):
    """Fails the test if any process that it started outlives it."""
    text = uuid.uuid4().hex
    monkeypatch.setenv("TEST_MARK", text)
    yield text
    wait_until(lambda: not processes_marked(text), 20)
