"""Wrong changes are refused and honest ones pass, judged from real reruns."""

import functools
import itertools

import pytest

from tests.capturing import PYTHON, SCRIPTS, write_script
from workbench.model.changes import Change
from workbench.model.job import Job
from workbench.model.run import Command
from workbench.optimize.proof import Prover
from workbench.optimize.rerun import Conditions
from workbench.transport.launch import launch, request_for
from workbench.transport.messages.script import Checked, ExperimentTask, LoopId, Stop

# Each with the words that the reason for refusing it must hold.
WRONG = {
    "learning_rate": "",
    "second_beta": "AdamW",
    "no_weight_decay": "",
    "batch_norm_momentum": "norm.running_",
    "one_layers_gradient": "gradient",
    "frozen_layer": "stem.bias",
    "stale_batch": "step 4",
    "label_smoothing": "",
    "loss_plus_a_million": "loss",
    "skipped_clip": "gradient",
    "one_row_lost": "head.weight",
    "undone_update": "head.bias",
    "lost_momentum": "key.weight",
    "stale_buffer": "step 2",
    "stale_average": "Net#2.head.weight",
    "kept_gradients": "gradient",
    "causal_attention": "",
}
HONEST = (
    *("fused_optimizer", "foreach_optimizer", "zeroed_gradients", "loss_in_chunks"),
    *("fused_attention", "recompute_attention", "other_compile_mode"),
)
SETUPS = [" ".join(words) for words in itertools.product(["eager", "compiled"], ["float32", "bf16"], ["dropout", ""])]
QUICK_SETUP = "eager bf16 dropout"


def checks_of(folder, argv, loop, conditions):
    """One for each process that the command forks, in order."""
    command = Command(tuple(map(str, argv)), str(folder), PYTHON)
    checks = []
    with launch(command, request_for(command, ExperimentTask(loop, [], **vars(conditions))), Job()) as script:
        while (report := script.next_report()) is not None:
            if isinstance(report, Checked):
                checks.append(report)
                script.send(Stop())
    assert (script.status, dict(script.warnings)) == (0, {}), script.error_output
    return checks


def judge_all(checks_for, variants, conditions):
    """`checks_for(variants, conditions)` reruns the script. A variant stands in the prover as a change of its name."""
    first = checks_for(["plain", "plain", *variants], conditions)
    prover = Prover(lambda changes, other: checks_for([changes[0].name if changes else "plain"], other)[0])
    for baseline in first[:2]:
        prover.add_baseline(baseline, conditions)
    return {
        variant: prover.judge([Change(variant, "variant")], check, conditions)
        for variant, check in zip(variants, first[2:], strict=True)
    }


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    "setup", [pytest.param(each, marks=() if each == QUICK_SETUP else pytest.mark.slow) for each in SETUPS]
)
def test_wrong_changes_are_refused_and_honest_ones_pass(tmp_path, setup):
    def checks_for(variants, conditions):
        argv = [SCRIPTS / "variants_of_training.py", setup, *variants]
        return checks_of(tmp_path, argv, LoopId("optimizer", "AdamW"), conditions)

    wrong = dict(WRONG)
    if "eager" in setup:  # compiled code drops the second update
        wrong["recompute_batch_norm"] = "norm."
    if "float32" in setup:
        wrong["narrower_type"] = "differs by"
    honest = [name for name in HONEST if setup != QUICK_SETUP or name != "other_compile_mode"]
    # Starting from equal random numbers only saves the reruns that would lead there.
    judged = judge_all(checks_for, [*wrong, *honest], Conditions(equal_random="dropout" in setup))
    assert {name: judged[name] for name in wrong if judged[name].grade != "different"} == {}
    assert {name: judged[name] for name, words in wrong.items() if words not in judged[name].detail} == {}
    assert {name: judged[name] for name in honest if judged[name].grade not in ("identical", "within_noise")} == {}


INFERENCE = """
    import os, random, sys, time

    def data(source):
        if source == "entropy":
            return torch.tensor([list(os.urandom(8))]).float()
        return torch.randn(64, 8) * random.Random().uniform(1, 2) * (source != "zeros")

    class Model(torch.nn.Linear):
        def forward(self, x):
            result = super().forward(x) + {"million": 1e6, "slightly": 1e-2, "nan": torch.nan}.get(variant, 0)
            return result.masked_fill(torch.ones_like(result).triu(1).bool(), -1e9 * (sys.argv[1] == "masked"))

    for variant in sys.argv[2:]:
        if not os.fork():
            model = Model(8, 8, bias=False)
            for _ in range(9):
                model(data(sys.argv[1]))
        os.wait()
"""


def judge_inference(folder, source, *variants):
    script = write_script(folder, INFERENCE)

    def checks_for(variants, conditions):
        return checks_of(folder, [script, source, *variants], LoopId("module", "Model"), conditions)

    return judge_all(checks_for, variants, Conditions())


def test_a_mask_hides_no_wrong_output(tmp_path):
    judged = judge_inference(tmp_path, "masked", "plain", "slightly", "million", "nan")
    assert [each.grade for each in judged.values()] == ["identical", "different", "different", "different"]


@pytest.mark.parametrize(("source", "reason"), [("entropy", "unchanged script disagree"), ("zeros", "not zero")])
def test_what_cannot_be_compared_is_not_proven_and_says_what_to_do(tmp_path, source, reason):
    for judged in judge_inference(tmp_path, source, "plain", "million").values():
        assert judged.grade == "not_comparable"
        assert reason in judged.detail and "To make it comparable" in judged.detail


def test_a_seed_from_the_clock_is_replayed(tmp_path):
    script = write_script(
        tmp_path,
        """
        import time
        torch.manual_seed(time.time_ns())
        model = torch.nn.Linear(8, 8)
        for _ in range(5):
            model(torch.randn(8))
        """,
    )
    check = functools.partial(checks_of, tmp_path, [script], LoopId("module", "Linear"))
    prover = Prover(lambda _, conditions: check(conditions)[0])
    [other] = check(Conditions())
    assert prover.judge([Change("nothing", "variant")], other, Conditions()).grade == "identical"
    assert list(prover.conditions.seeds) == ["torch.manual_seed of rank 0"]


CANCELLING = """
    import os, sys
    from torch import nn

    class Model(nn.Module):
        "The softmax cancels the key's bias, and the batch norm the convolution's."

        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv1d(8, 32, 3), nn.BatchNorm1d(32), nn.Tanh())
            self.query, self.key, self.head = (nn.Linear(32, 32) for _ in range(3))

        def forward(self, x):
            x = self.stem(x).mT
            if variant == "uncancelled":  # the same outputs, but the key's bias gets a gradient
                x = x + (self.key.bias - self.key.bias.detach())
            return self.head((self.query(x) @ self.key(x).mT).softmax(-1) @ x)

    for variant in sys.argv[1:]:
        if not os.fork():
            model, x = Model(), torch.randn(16, 8, 64)
            optimizer = torch.optim.AdamW(model.parameters())
            for _ in range(9):
                with torch.autocast("cpu", torch.bfloat16, enabled=variant != "plain"):
                    outputs = model(x)
                outputs.float().square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        os.wait()
"""


def test_a_gradient_that_cancels_may_hold_a_lossy_change_s_rounding_but_no_more(tmp_path):
    script, loop = write_script(tmp_path, CANCELLING), LoopId("optimizer", "AdamW")
    plain, *others = checks_of(tmp_path, [script, "plain", "plain", "bf16", "uncancelled"], loop, Conditions())
    prover = Prover(lambda _, conditions: checks_of(tmp_path, [script, "plain"], loop, conditions)[0])
    for baseline in (plain, others.pop(0)):
        prover.add_baseline(baseline, Conditions())
    honest, wrong = (prover.judge([Change("bf16", "variant", lossy=True)], each, Conditions()) for each in others)
    assert honest.grade == "within_noise", honest.detail
    assert wrong.grade == "different" and "key.bias" in wrong.detail
