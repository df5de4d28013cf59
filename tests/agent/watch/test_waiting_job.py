"""Real jobs under `profile --wait`, checked against their own counts and clocks."""

import io
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import textwrap
from itertools import pairwise
from pathlib import Path

import pytest

from tests.capturing import PYTHON, SCRIPTS, capture, wait_until, write_script
from tests.isolating import GROUP, USER, confined_python
from tests.support import run_workbench
from tests.waiting_jobs import is_running, waiting_job
from workbench.store.session import Session
from workbench.transport.messages.job import Attach
from workbench.transport.wire import Wire

JOB = SCRIPTS / "long_job.py"
pytestmark = pytest.mark.capture


def recorded_steps(job, run_id):
    names = Session.open(job.session).load_run(run_id).timeline.names
    return sorted(int(name[5:]) for name in names if re.fullmatch(r"step \d+", name))


def write_calls(process):
    return int(re.search(r"syscw: (\d+)", Path(f"/proc/{process}/io").read_text())[1])


def test_a_job_is_recorded_on_request_and_outlives_the_workbench(tmp_path):
    with waiting_job(tmp_path, "--steps", "3", JOB) as job:
        first = job.trigger()
        assert first.returncode == 0 and f"{job.session}:1 " in first.stdout, first.stderr
        job.app.kill()
        job.app.wait()
        output = job.shelf / "stdout.log"
        size = output.stat().st_size
        wait_until(lambda: output.stat().st_size > size + 100_000)  # more than a pipe holds
        assert job.stop() == -signal.SIGKILL
        wait_until(lambda: json.loads((job.shelf / "history.json").read_text())["status"] == 0)
        wait_until(lambda: not Path(json.loads((job.shelf / "job.json").read_text())["socket"]).exists())
        late = job.trigger(job.process)
    assert late.returncode == 2 and "has ended" in late.stderr
    ends, idle = job.log["ends"], job.log["idle"]
    assert re.findall(r"step (\d+)", output.read_text()) == [str(step + 1) for step in range(len(ends))]

    [info] = job.runs.values()
    start = info.trigger.first_step
    assert recorded_steps(job, 1) == [start, start + 1, start + 2]
    assert f"from step {start}" in info.note and "on request" in info.note
    later = [after - before for before, after in pairwise(ends[start + 3 :])]
    assert info.step_time_source == "unprofiled" and min(later) <= info.step_time_ns / 1e9 <= max(later)
    assert not idle[start] and all(idle[-50:])

    [shown] = json.loads(run_workbench("show", job.session, "--json").stdout)["jobs"]
    assert (shown["steps"], shown["status"], shown["runs"]) == (len(ends), 0, [1])
    for before, period in pairwise(shown["history"]):
        first_step, last_step = before["last_step"], period["last_step"]
        if period["timed_steps"] == last_step - first_step > 10:
            own_s = ends[last_step - 1] - ends[first_step - 1]
            assert period["step_time_us"] * period["timed_steps"] / 1e6 == pytest.approx(own_s, abs=0.2)
    assert sum(period["timed_steps"] for period in shown["history"]) > len(ends) - 12
    assert shown["history"][0]["host_bytes"] > 50e6 and shown["history"][0]["gpu_bytes"] is None


@pytest.mark.slow
def test_a_slow_step_fires_once_and_trigger_works_with_no_workbench(tmp_path):
    with waiting_job(tmp_path, "--when", "slow", "--steps", "2", JOB) as job:
        wait_until(lambda: job.history.steps > 100)
        (tmp_path / "slow").touch()
        wait_until(lambda: job.runs)
        job.app.terminate()
        assert job.app.wait(60) == 130 and f"The job goes on as process {job.process}" in job.errors
        (tmp_path / "slow").unlink()
        second = job.trigger(job.process)
        assert second.returncode == 0, second.stderr
        assert job.trigger(os.getpid()).stderr.count(f"{job.process}  long_job.py") == 1
        job.stop()
    slow, requested = job.runs.values()
    assert (slow.trigger.reason, requested.trigger.reason) == ("slow", "request") and "a step took" in slow.note
    assert recorded_steps(job, 2)[0] == requested.trigger.first_step > slow.trigger.first_step


@pytest.mark.slow
def test_ctrl_c_reaches_the_job_and_an_untriggered_job_leaves_its_history(tmp_path):
    with waiting_job(tmp_path, JOB) as job:
        wait_until(lambda: job.history.steps > 10)
        job.app.send_signal(signal.SIGINT)
        assert job.app.wait(60) == 130 and not is_running(job.process)
    assert "KeyboardInterrupt" in job.errors and not job.runs
    assert job.history.steps - len(job.log["ends"]) in (0, 1)
    wait_until(lambda: {path.name for path in job.shelf.iterdir()} == {"stdout.log", "stderr.log"})
    assert f"{job.history.steps:,} steps in" in run_workbench("show", job.session).stdout
    assert not run_workbench("export", job.session, "-o", tmp_path / "report.html").returncode
    assert "Step time over the job" in (tmp_path / "report.html").read_text()
    nothing = job.trigger()
    assert nothing.returncode == 2 and "no waiting job" in nothing.stderr


@pytest.mark.slow
def test_a_job_outlives_a_full_log_and_a_keeper_that_stalls_and_dies(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:Failed to initialize NumPy")  # torch's, where it is the only package
    with waiting_job(tmp_path, JOB) as job:
        wait_until(lambda: job.history.steps)
        keeper = int(Path(f"/proc/{job.process}/stat").read_text().rpartition(")")[2].split()[1])
        assert keeper != 1
        output = job.shelf / "stdout.log"

        def wait_for_output():
            size = output.stat().st_size
            wait_until(lambda: output.stat().st_size > size + 100_000)

        most_bytes = output.stat().st_size + 2_000_000
        resource.prlimit(job.process, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        for number in (signal.SIGSTOP, signal.SIGKILL):
            os.kill(keeper, number)
            wait_for_output()
        assert job.app.wait(60) == 3 and "was not stopped" in job.errors
        os.truncate(output, most_bytes)
        writes = write_calls(job.process)
        wait_until(lambda: not is_running(job.process) or write_calls(job.process) > writes + 100)
        assert is_running(job.process)
        job.stop()
    assert job.log["idle"][-1] and not (job.shelf / "stderr.log").read_text()


@pytest.mark.slow
def test_a_long_evaluation_does_not_keep_the_profiler_on(tmp_path):
    script = write_script(
        tmp_path,
        """
        import json, os, time

        model, profiled, batches = torch.nn.Linear(8, 8), 0, 0
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        while profiled < 2:
            model(torch.rand(4, 8)).sum().backward()
            optimizer.step()
            profiled += torch.autograd._profiler_enabled()
            time.sleep(0.005)
        model.eval()
        while not os.path.exists("stop"):
            model(torch.rand(4, 8))
            batches += torch.autograd._profiler_enabled()
            time.sleep(0.005)
        json.dump(batches, open("log.json", "w"))
        """,
    )
    with waiting_job(tmp_path, script) as job:
        done = job.trigger()
        assert job.stop() == 0
    assert done.returncode == 0 and "cut short" in done.stderr and 0 < job.log < 25
    assert job.runs[1].step_time_source == "profiled"  # the training steps' time is not that of these batches


@pytest.mark.slow
def test_a_server_with_threads_is_recorded_again_and_again(tmp_path):
    script = write_script(
        tmp_path,
        """
        import json, os, time
        from concurrent.futures import ThreadPoolExecutor

        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU()).eval()

        def serve(_):
            calls = 0
            while not os.path.exists("stop"):
                with torch.no_grad():
                    model(torch.rand(8, 64)).softmax(1)
                calls += 1
                time.sleep(0.002)
            return calls

        json.dump(sum(ThreadPoolExecutor(3).map(serve, range(3))), open("log.json", "w"))
        """,
    )
    with waiting_job(tmp_path, "--when", "slow", script) as job:
        assert [job.trigger().returncode for _ in range(3)] == [0, 0, 0]
        assert job.stop() == 0
    assert job.history.steps == pytest.approx(job.log, rel=0.01)
    assert all("aten::addmm" in Session.open(job.session).load_run(each).timeline.names for each in job.runs)


KNOCK = """
import socket, sys
connection = socket.socket(socket.AF_UNIX)
try:
    connection.connect(sys.argv[1])
    connection.sendall(bytes.fromhex(sys.argv[2]))
    print("answered" if connection.recv(1) else "turned away")
except PermissionError:
    print("denied")
except ConnectionError:
    print("turned away")
"""


def test_only_the_owner_reaches_a_job(tmp_path, open_folder, monkeypatch):
    other = confined_python(open_folder, "/usr/bin/python3", user=USER, group=GROUP)
    if not hasattr(socket, "SO_PEERCRED") or not os.path.exists("/usr/bin/python3"):
        pytest.skip("this needs Linux and a Python that any user can run")
    monkeypatch.setenv("TMPDIR", str(open_folder))
    frame = io.BytesIO()
    Wire(frame, frame).send(Attach(None, ""))
    (tmp_path / "idle.py").write_text("import time; time.sleep(600)")
    with waiting_job(tmp_path, "idle.py") as job:
        path = Path(json.loads((job.shelf / "job.json").read_text())["socket"])

        def knock(python):
            return subprocess.check_output(
                [python, "-c", KNOCK, path, frame.getvalue().hex()], text=True, cwd="/"
            ).strip()

        assert (knock(sys.executable), knock(other)) == ("answered", "denied")
        assert job.shelf.stat().st_mode & 0o777 == 0o700
        path.parent.chmod(0o755)
        path.chmod(0o777)
        assert knock(other) == "turned away"


@pytest.mark.slow
def test_ranks_record_the_same_steps(tmp_path):
    script = write_script(
        tmp_path,
        """
        import itertools, os, time
        import torch.distributed as dist

        def train(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            for step in itertools.count(1):
                with torch.profiler.record_function(f"step {step}"):
                    model(torch.rand(4, 8)).sum().backward()
                    time.sleep(0.005)
                optimizer.step()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
        """,
    )
    with waiting_job(tmp_path, "--steps", "3", script) as job:
        done = job.trigger(job.app.pid)
        assert done.returncode == 0, done.stderr
    start = job.runs[1].trigger.first_step
    assert list(job.runs) == [1, 2] and recorded_steps(job, 1) == recorded_steps(job, 2) == [
        start,
        start + 1,
        start + 2,
    ]


@pytest.mark.slow
def test_a_compiled_model_is_counted_and_recorded_twice_without_recompiling(tmp_path):
    script = write_script(
        tmp_path,
        """
        import json, os, time
        from torch._dynamo.utils import counters

        class Layer(torch.nn.Linear):
            def __call__(self, x):  # as in transformers; Dynamo then guards on Module.__call__
                return super().__call__(x)

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = Layer(16, 16)

            def forward(self, x):
                return self.layer(x).sin() * 2

        model, calls = torch.compile(Net()), 0
        with torch.no_grad():
            while not os.path.exists("stop"):
                model(torch.rand(8, 16))
                calls += 1
                time.sleep(0.002)
        assert torch._dynamo.utils.unpatched_nn_module_call.__code__.co_name == "_wrapped_call_impl", "more guards"
        json.dump({"calls": calls, "graphs": counters["stats"]["unique_graphs"]}, open("log.json", "w"))
        """,
    )
    with waiting_job(tmp_path, "--when", "slow,memory", script) as job:
        assert [job.trigger().returncode for _ in range(2)] == [0, 0]
        assert job.stop() == 0
    wait_until(lambda: not job.shelf.exists())
    assert job.log == {"calls": job.history.steps, "graphs": 1}
    assert job.history.periods[0].slowest_ns < 0.5e9  # the compile is left out
    for run_id in job.runs:
        kernels = Session.open(job.session).kernels(run_id)
        assert kernels and all(kernel.calls == 5 and kernel.replay.cases for kernel in kernels)


@pytest.mark.slow
def test_low_host_memory_fires_and_a_failed_recording_leaves_the_job_running(tmp_path):
    script = write_script(
        tmp_path,
        """
        import os, resource, time

        def refuse(*_):
            raise RuntimeError("no export today")

        model, calls = torch.nn.Linear(8, 8), 0
        while not os.path.exists("stop"):
            model(torch.rand(4, 8))
            calls += 1
            time.sleep(0.002)
            if calls == 200:
                held = torch.empty(4 << 30, dtype=torch.uint8)  # never touched
                size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (size + (2400 << 20), -1))
            if os.path.exists("break"):
                torch.autograd.profiler.profile.__enter__ = refuse
        """,
    )
    with waiting_job(tmp_path, "--when", "memory", script) as job:
        [info] = wait_until(lambda: job.runs).values()
        (tmp_path / "break").touch()
        failed = job.trigger()
        assert job.stop() == 0
    assert info.trigger.reason == "memory" and info.trigger.first_step > 200 and "on the host" in info.note
    assert failed.returncode == 3 and "no export today" in failed.stderr and len(job.runs) == 1


@pytest.mark.slow
def test_a_job_on_a_host_outlives_its_connection(tmp_path, host):
    with waiting_job(tmp_path, "--host", host.name, "--cwd", tmp_path, JOB) as job:
        wait_until(lambda: job.history.steps)
        [ssh] = Path(f"/proc/{job.app.pid}/task/{job.app.pid}/children").read_text().split()
        os.kill(int(ssh), signal.SIGKILL)
        assert job.app.wait(60) == 3 and "The job goes on" in job.errors
        done = job.trigger("--host", host.name, "--python", PYTHON, job.process)
        assert done.returncode == 0, done.stderr
        job.stop()
    assert job.runs[1].command.host == host.name


def test_a_long_warm_up_runs_without_the_profiler(tmp_path):
    script = write_script(
        tmp_path,
        """
        import sys
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(1, 131):
            with torch.profiler.record_function(f"step {step}"):
                model(torch.rand(4, 8)).sum().backward()
            if torch.autograd._profiler_enabled() or sys.gettrace():
                print(step)
            optimizer.step()
        """,
    )
    captured = capture(tmp_path, script, warmup=100, steps=2)
    profiled = set(map(int, re.findall(r"^\d+$", captured.output, re.M)))
    assert 101 in profiled and not profiled & set(range(15, 85))
    assert {name for name in captured.run.timeline.names if name.startswith("step ")} == {"step 101", "step 102"}


TRAINING = """
import json, os, signal, sys, time
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
is_profiled = torch.autograd._profiler_enabled

def train_until(condition):
    steps = 0
    while not condition(steps):
        model(torch.rand(4, 8)).sum().backward()
        optimizer.step()
        time.sleep(0.005)
        steps += 1
    return steps
"""


def training_script(folder, rest):
    return write_script(folder, TRAINING + textwrap.dedent(rest))


@pytest.mark.slow
def test_a_recording_ends_if_the_steps_stop_while_it_traces_or_times(tmp_path):
    script = training_script(
        tmp_path,
        """
        sample = torch.compile(torch.nn.Linear(8, 8), backend="eager")
        train_until(lambda _: is_profiled())
        train_until(lambda steps: steps == 3)
        while is_profiled():
            sample(torch.rand(4, 8))
            time.sleep(0.1)
        train_until(lambda _: is_profiled())
        train_until(lambda _: not is_profiled())
        while not os.path.exists("stop"):
            time.sleep(0.1)
        json.dump(sys.getswitchinterval(), open("log.json", "w"))
        """,
    )
    with waiting_job(tmp_path, script) as job:
        traced, timed = job.trigger(), job.trigger()
        assert job.stop() == 0
    assert "The steps stopped coming" in traced.stderr and timed.returncode == 0
    assert job.runs[2].step_time_source == "unprofiled" and job.log == sys.getswitchinterval()


@pytest.mark.slow
def test_an_error_from_the_scripts_signal_handler_reaches_it_during_a_recording(tmp_path):
    script = training_script(
        tmp_path,
        """
        def preempt(*_):
            raise TimeoutError

        signal.signal(signal.SIGTERM, preempt)
        torch.autograd.profiler.profile.export_chrome_trace = lambda *_: signal.raise_signal(signal.SIGTERM)
        try:
            train_until(lambda _: os.path.exists("stop"))
        except TimeoutError:
            json.dump(is_profiled(), open("log.json", "w"))
        """,
    )
    with waiting_job(tmp_path, script) as job:
        job.trigger()
        assert job.stop() == 0
    assert job.log is False


@pytest.mark.slow
def test_steps_are_counted_across_optimizers_and_a_history_that_cannot_be_stored_is_kept(tmp_path):
    script = training_script(
        tmp_path,
        """
        steps = train_until(lambda steps: steps == 50)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
        json.dump(steps + train_until(lambda _: os.path.exists("stop")), open("log.json", "w"))
        """,
    )
    with waiting_job(tmp_path, script) as job:
        wait_until(lambda: job.history.steps > 100)
        job.app.kill()
        job.stop()
        wait_until(lambda: not Path(json.loads((job.shelf / "job.json").read_text())["socket"]).exists())
    moved = job.session.rename(tmp_path / "moved.kwb")
    assert "kept for another try" in job.trigger().stderr
    moved.rename(job.session)
    assert "has ended" in job.trigger().stderr and job.history.steps == job.log
