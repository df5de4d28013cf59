"""Timing in turns, against simulated scripts on a simulated machine."""

import math
import random

import pytest

from workbench.analysis.statistics import TimedPair, speedup_within_pairs
from workbench.optimize.timing import ratio_error, time_in_turns
from workbench.optimize.verdict import is_worth_another_pair
from workbench.transport.messages.script import Backlog, Measured


class Machine:
    def __init__(self, slowdown=lambda seconds: 1):
        self.seconds, self.slowdown = 0, slowdown


class Script:
    def __init__(self, machine, step_s, steps=math.inf):
        self.machine, self.step_s, self.steps = machine, step_s, steps
        self.step, self.has_ended, self.latest = 0, False, None

    def backlog(self):
        return None

    def run_step(self):
        seconds = self.step_s(self.step) * self.machine.slowdown(self.machine.seconds)
        self.step += 1
        self.machine.seconds += seconds
        return seconds * 1e9

    def measure(self, command):
        for _ in range(command.lead_in):
            self.run_step()
        samples = []
        while len(samples) < command.samples and not self.has_ended:
            samples.append(sum(self.run_step() for _ in range(command.steps_per_sample)) / command.steps_per_sample)
            self.has_ended = self.step >= self.steps
        self.latest = Measured(0, samples, 0, 0, self.backlog())
        return samples


@pytest.mark.parametrize("step_s", [0.0002, 0.02, 0.5])
@pytest.mark.parametrize("gain", [1, 1.1])
def test_a_machine_that_doubles_its_speed_neither_makes_nor_hides_a_gain(step_s, gain):
    machine = Machine(lambda seconds: 1 + math.exp(-seconds / max(2, 20 * step_s)))
    before, after = time_in_turns([Script(machine, lambda _: step_s), Script(machine, lambda _: step_s / gain)])
    assert before.step_ns / after.step_ns == pytest.approx(gain, rel=0.01)


@pytest.mark.parametrize(("gain", "turns"), [(5, 2), (1.2, 4)])
def test_long_turns_are_not_repeated_for_a_gain_that_no_drift_could_explain(gain, turns):
    class Loading(Script):
        def backlog(self):
            return Backlog(0, 32, True)

    machine = Machine()
    before, after = time_in_turns([Loading(machine, lambda _: 0.2), Loading(machine, lambda _: 0.2 / gain)])
    assert (len(after.turns_ns), before.step_ns / after.step_ns) == (turns, pytest.approx(gain))


def test_noise_is_timed_for_longer():
    noise = random.Random(0)
    steady, noisy = (
        time_in_turns([Script(Machine(slowdown), lambda _: 0.05)])[0]
        for slowdown in (lambda _: 1, lambda _: noise.uniform(0.7, 1.3))
    )
    assert noisy.steps > 2 * steady.steps


def test_a_full_queue_does_not_hide_a_slow_loader():
    class Loading(Script):
        def backlog(self):
            return Backlog(max(0, 8 - self.step // 3), 8, self.step > 24)

    def step_s(step):
        return 0.247 if step >= 24 and step % 4 == 0 else 0.095

    [timing] = time_in_turns([Loading(Machine(), step_s)])
    assert timing.step_ns == pytest.approx(133e6, rel=0.01)


@pytest.mark.parametrize("steps", [50, 66, 300])
def test_a_queue_that_is_never_full_or_empty_does_not_leave_only_the_scripts_last_steps_to_time(steps):
    """They are fast, since the workers have finished."""

    class Loading(Script):
        def backlog(self):
            return Backlog(7, 16, False)

    [timing] = time_in_turns([Loading(Machine(), lambda step: 0.01 if step < steps - 8 else 0.006, steps)])
    assert timing.step_ns == pytest.approx(10e6, rel=0.08)


def test_reads_that_complete_while_the_workers_are_frozen_are_no_gain():
    class Reading(Script):
        """Four workers, each of which waits 80 ms for a batch."""

        def backlog(self):
            return Backlog(0, 8, True)

        def measure(self, command):
            first = self.step
            self.step_s = lambda step: 0.077 if step % 4 == 0 and step >= first + 4 else 0.001
            return super().measure(command)

    [timing] = time_in_turns([Reading(Machine(), None)])
    assert timing.step_ns == pytest.approx(20e6, rel=0.002)


def test_a_script_that_ends_early_keeps_the_steps_that_it_has():
    machine = Machine()
    short, long = time_in_turns([Script(machine, lambda _: 0.1, steps=6), Script(machine, lambda _: 0.2)])
    assert (short.step_ns, long.step_ns) == pytest.approx((1e8, 2e8))


def test_noisy_pairs_that_agree_by_chance_show_no_gain_however_often_more_are_added():
    noise = random.Random(0)

    def timed_pair():
        machine = Machine(lambda _: noise.lognormvariate(0, 0.3))
        before, after = time_in_turns([Script(machine, lambda _: 0.1) for _ in range(2)])
        return TimedPair(before.step_ns, after.step_ns, ratio_error(before, after))

    gains = 0
    for _ in range(100):
        pairs = [timed_pair() for _ in range(3)]
        while len(pairs) < 6 and is_worth_another_pair(pairs):
            pairs.append(timed_pair())
        gains += speedup_within_pairs(pairs).low > 1
    assert gains <= 1


def test_a_change_is_judged_on_whole_requests():
    """It makes decoding twice as fast and prefill three times as slow, which is a loss."""

    def request(prefill_s, decode_s):
        return lambda step: decode_s if step % 201 else prefill_s

    machine = Machine()
    before, after = time_in_turns([Script(machine, request(2, 0.02)), Script(machine, request(6, 0.01))], 201)
    assert before.step_ns / after.step_ns == pytest.approx(6 / 8)


def test_batches_of_varying_size_are_the_same_on_both_sides_and_late_recompiles_count():
    class Compiling(Script):
        def measure(self, command):
            samples = super().measure(command)
            return [None if sample > 0.5e9 and not command.counts_compiles else sample for sample in samples]

    def batch_s(step):
        return random.Random(step).uniform(0.02, 0.2)

    machine = Machine()
    early = Compiling(machine, lambda step: batch_s(step) / 2 + 9 * (step == 3))
    late = Compiling(machine, lambda step: batch_s(step) / 2 + 9 * (step > 40 and step % 16 == 0))
    before, compiled_once, recompiling = time_in_turns([Script(machine, batch_s), early, late], 8)
    assert before.step_ns / compiled_once.step_ns == pytest.approx(2)
    assert recompiling.step_ns > before.step_ns


@pytest.mark.parametrize("epochs", [1.5, 2, 3, 4, 100])
def test_both_sides_time_the_same_whole_epochs_however_few_the_script_has(epochs):
    """Workers make the steps faster, but are slow to start in each epoch."""

    class Loading(Script):
        def backlog(self):
            return Backlog(0, 8, True)

    machine, steps = Machine(), int(41 * epochs)
    plain = Script(machine, lambda step: 0.12 + 1.5 * (step % 41 == 30), steps)
    changed = Loading(machine, lambda step: 0.08 + 2.5 * (step % 41 == 30), steps)
    before, after = time_in_turns([plain, changed], 41)
    assert before.step_ns / after.step_ns == pytest.approx((41 * 0.12 + 1.5) / (41 * 0.08 + 2.5))
    assert plain.step == changed.step < 2.5 * 41


def test_a_mix_that_compiled_until_the_script_ended_has_no_time():
    class Compiling(Script):
        def measure(self, command):
            return [None if sample > 1e9 else sample for sample in super().measure(command)]

    machine = Machine()
    plain = Script(machine, lambda step: 0.1 + 0.5 * (step == 15), 22)
    before, after = time_in_turns([plain, Compiling(machine, lambda step: 0.1 + 9 * (step == 15), 22)], 20)
    assert before.samples_ns and not after.samples_ns
