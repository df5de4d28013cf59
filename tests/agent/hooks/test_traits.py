import pytest

from tests.capturing import capture, line_of, write_script
from workbench.analysis.changes.evidence import traits_of
from workbench.optimize.catalogue import choose_options

pytestmark = pytest.mark.capture


def test_a_careless_evaluation_loop_is_offered_its_remedies_at_its_own_lines(tmp_path):
    script = write_script(
        tmp_path,
        """
        import gc

        class Block(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.mix = torch.nn.Conv2d(4, 4, 3, padding=1)

            def forward(self, x):
                x = self.mix(x)
                return (x @ x.mT).softmax(-1) @ x

        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                return (torch.ones(4, size, size) for size in range(4, 18))

        model = torch.nn.Sequential(Block(), Block())
        gc.collect()
        for batch in torch.utils.data.DataLoader(Stream()):
            model(batch)  # call
            gc.collect()  # cleanup
        """,
    )
    run = capture(tmp_path, script).run
    changes = {option.entry.name: option.change for option in choose_options(run, [], [])}
    wanted = {"compile", "compile-blocks", "channels-last", "fused-attention", "no-autograd", "fewer-cleanups"}
    assert wanted <= set(changes) and not {"loader-workers", "fused-optimizer"} & set(changes)
    assert "varying_shapes" in traits_of(run) and changes["compile"].options == {
        "dynamic": True,
        "from_second_call": False,
    }
    lines = [changes[name].line.line for name in ("no-autograd", "fewer-cleanups")]
    assert lines == [line_of(script, "call"), line_of(script, "cleanup")]
    assert "narrow_convolution" not in traits_of(run)


def test_a_strided_convolution_of_an_image_is_noted(tmp_path):
    loop = """
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, 2), torch.nn.ReLU())
        for _ in range(20):
            model(torch.ones(1, 3, 8, 8))
    """
    assert "narrow_convolution" in traits_of(capture(tmp_path, write_script(tmp_path, loop)).run)


def test_a_model_that_sets_itself_up_is_compiled_from_its_second_call_unless_memory_is_the_goal(tmp_path):
    loop = """
        import types

        class Model(torch.nn.Sequential):
            def forward(self, x):
                self.config.problem = self.config.problem or "regression"
                return super().forward(x)

        model = Model(torch.nn.Linear(4, 4), torch.nn.ReLU())
        model.config = types.SimpleNamespace(problem=None)
        for _ in range(20):
            model(torch.ones(4))
    """
    run = capture(tmp_path, write_script(tmp_path, loop)).run
    for for_memory in (False, True):
        changes = {each.entry.name: each.change for each in choose_options(run, [], [], for_memory=for_memory)}
        assert changes["compile"].options["from_second_call"] is not for_memory


@pytest.mark.parametrize(("rows", "first"), [(2048, "chunked-loss"), (16, "gradients-to-none")])
def test_the_memory_goal_begins_with_the_change_that_acts_on_most_of_the_peak(tmp_path, rows, first):
    loop = f"""
        model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(40)), torch.nn.Linear(256, 8192))
        optimizer = torch.optim.SGD(model.parameters())
        x, target = torch.randn({rows}, 256), torch.randint(8192, ({rows},))
        for _ in range(12):
            torch.nn.functional.cross_entropy(model(x), target).backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
    """
    run = capture(tmp_path, write_script(tmp_path, loop)).run
    assert choose_options(run, [], [], for_memory=True)[0].entry.name == first
