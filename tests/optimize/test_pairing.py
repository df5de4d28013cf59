"""How reruns share a machine, against simulated ones."""

from types import SimpleNamespace

from workbench.model.changes import Change
from workbench.optimize.pairing import Pair, Pairing, Request
from workbench.optimize.rerun import Conditions, RerunError
from workbench.transport.messages.script import Measured, Raised, Room


class Machine:
    """Stands in for the Rerunner. A change's name is its gain, and a rerun fails if `fails(rerun, alive)` says why."""

    real_writes, mix_steps = False, 0

    def __init__(self, room, fails=lambda rerun, alive: None):
        self.room, self.fails = room, fails
        self.alive, self.most_alive, self.gpus_timed = [], 0, set()

    def start(self, changes, conditions, label, gpu=None):
        self.alive.append(Rerun(self, changes, conditions, gpu))
        self.most_alive = max(self.most_alive, len(self.alive))
        return self.alive[-1]


class Rerun:
    has_ended, latest, live_bytes, is_ready = False, None, None, False

    def __init__(self, machine, changes, conditions, gpu):
        self.machine, self.conditions, self.gpu = machine, conditions, gpu
        self.gain = float(changes[0].name) if changes else 1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def check(self, deadline=None):
        if not self.is_ready and (cause := self.machine.fails(self, self.machine.alive)):
            script = SimpleNamespace(error_output="", raised=Raised(cause, cause == "memory"))
            raise RerunError("rerun", "failed", script, has_changes=self.gain != 1)
        self.is_ready = True
        return SimpleNamespace(room=self.machine.room)

    def measure(self, command):
        assert all(each.is_ready for each in self.machine.alive), "another rerun is still compiling"
        self.machine.gpus_timed.add((self.gpu, self.gain))
        self.latest = Measured(0, [], 0, 0, None)
        return [1e8 / self.gain] * command.samples

    def freeze(self):
        pass

    stop = freeze

    def close(self):
        self.machine.alive[:] = [each for each in self.machine.alive if each is not self]


def compare(machine, gains, checks=0, **request):
    pairing = Pairing(machine)
    pairing.begin(Conditions())
    pairing.start_checks([([], Conditions(jitter=number)) for number in range(checks)], len(gains) + 1)
    outcomes = list(pairing.compare(Request([], Conditions(), **request), [[Change(str(g), "x")] for g in gains]))
    assert machine.alive == []
    return [round(each.speedup, 6) if isinstance(each, Pair) else each.cause for each in outcomes]


def test_candidates_compile_side_by_side_within_cores_and_memory():
    for room, most in ((Room(12, 99, 99, []), 10), (Room(16, 99, 3, []), 4), (Room(16, 0, 99, []), 1)):
        machine = Machine(room)
        assert compare(machine, range(2, 8), checks=5) == [*range(2, 8)]
        assert machine.most_alive == most


def test_each_spare_gpu_takes_candidates_and_a_reference_of_its_own():
    machine = Machine(Room(16, 99, 2, ["GPU-b"]))
    assert compare(machine, [2, 3, 4, 5]) == [2, 3, 4, 5]
    assert machine.gpus_timed == {(None, 1), (None, 2), (None, 3), ("GPU-b", 1), ("GPU-b", 4), ("GPU-b", 5)}


def test_a_candidate_that_runs_out_of_memory_in_company_is_tried_alone():
    def fails(rerun, alive):
        return "memory" if rerun.gain == 4 or (rerun.gain == 3 and len(alive) > 1) else None

    assert compare(Machine(Room(16, 99, 99, []), fails), [2, 3, 4]) == [2, 3, "memory"]


def test_reruns_that_want_the_same_port_run_one_after_another():
    machine = Machine(Room(16, 99, 99, []), lambda rerun, alive: "port" if alive[0] is not rerun else None)
    assert compare(machine, [2, 2, 2], is_final=True) == [2, 2, 2]


def test_each_final_pair_has_a_fresh_baseline():
    machine = Machine(Room(16, 99, 99, []))
    assert compare(machine, [2, 2, 2], is_final=True) == [2, 2, 2]
    assert machine.most_alive == 6
