"""The order in which the evaluator starts and awaits reruns, against simulated ones."""

from tests.optimize.test_pairing import Machine, Rerun
from workbench.model.changes import Change
from workbench.model.job import Job
from workbench.optimize.budget import Budget
from workbench.optimize.candidate import Candidate
from workbench.optimize.evaluator import Evaluator
from workbench.transport.messages.script import Checked, Room, TensorSummary


class RedrawingRerun(Rerun):
    """A change draws other random numbers, unless they are made equal."""

    def check(self, deadline=None):
        if self.conditions.equal_random and not self.is_ready:
            self.machine.alive_at_further_checks.append(len(self.machine.alive))
        super().check()
        value = 1.0 if self.conditions.equal_random else self.gain
        loss = TensorSummary("losses", "loss", 0, "float32", 1, 0, [value], [value])
        return Checked(0, 0, 1, [loss], ["float32"], False, True, self.machine.room, {}, [], [], {}, "GPU", "2")

    def measure(self, command):
        samples = super().measure(command)
        self.latest.applied = ["x"]
        return samples


class RedrawingMachine(Machine):
    device_type = "cuda"

    def __init__(self):
        super().__init__(Room(16, 99, 99, []))
        self.alive_at_further_checks = []

    def start(self, changes, conditions, label, gpu=None):
        self.alive.append(RedrawingRerun(self, changes, conditions, gpu))
        return self.alive[-1]


def test_a_last_verdict_of_no_gain_stands_and_an_earlier_one_does_not():
    trial = Candidate("1", [Change("1", "x")]).trial("faster", "")
    for is_last in (False, True):
        with Evaluator(RedrawingMachine(), Job(), Budget(100)) as evaluator:
            evaluator.confirm(trial, is_last=is_last)
        assert (evaluator.has_verified(trial.changes), evaluator.result.is_proved) == (is_last, False)


def test_the_further_checks_of_all_winners_run_side_by_side_and_a_loser_gets_none():
    machine = RedrawingMachine()
    candidates = [Candidate(gain, [Change(gain, "x")]) for gain in ("2", "3", "4", "0.5")]
    with Evaluator(machine, Job()) as evaluator:
        trials = evaluator.evaluate(candidates, None, None)
    assert [(each.status, each.outputs) for each in trials] == [*[("faster", "identical")] * 3, ("slower", None)]
    assert machine.alive_at_further_checks == [4, 3, 2, 1]  # the unchanged script and the three winners
