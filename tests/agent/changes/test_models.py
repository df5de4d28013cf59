"""The changes that wrap a model's calls."""

import subprocess

import pytest

from tests.agent.changes.running import change, run_under
from tests.capturing import PYTHON, require
from workbench.model.changes import settings_change

pytestmark = pytest.mark.capture


def test_models_are_compiled_once_found_and_still_save_copy_and_trace(tmp_path):
    script = """
        import weakref

        graphs, x = skip_inductor(), torch.randn(4, 8)
        build = lambda width=8: nn.Sequential(nn.Linear(8, width), nn.Tanh())
        nn.Linear(8, 8)(x), nn.DataParallel(build())(x)
        torch.jit.trace(build(), x, check_trace=False), torch.fx.symbolic_trace(build())(x)
        torch.export.export(build(), (x,))
        own = build()
        own.compile(backend="eager")
        own(x), torch.compile(build(), backend="eager")(x)
        hooked = build()
        hooked.register_forward_hook(lambda *_: None)
        torch.compile(lambda x: hooked(x), backend="eager", fullgraph=True)(x)
        assert not graphs and not tuned.applied

        class Keeper(nn.Sequential):
            def __getstate__(self):
                return dict(vars(self))

        model = Keeper(*build())
        assert_close(model(x), model.forward(x))
        assert len(graphs) == 1 and tuned.applied == {"compile_model"}
        assert list(model.state_dict()) == ["0.weight", "0.bias"]
        torch.save(model, saved := io.BytesIO())
        assert b"tuned" not in saved.getvalue()
        twin = copy.deepcopy(model)
        nn.init.zeros_(twin[0].weight)
        assert not torch.equal(twin(x), model(x))

        model = build()
        model(x)
        assert_close(torch.jit.script(model)(x), torch.jit.trace(model, x)(x))
        seen = []
        model[0].register_forward_hook(lambda *_: seen.append(1))
        model(x)
        assert seen

        before = len(graphs)
        for width in range(20, 30):  # more than Dynamo compiles for one function
            build(width)(x)
        assert len(graphs) == before + 10

        model = build()
        model(x)
        alive = weakref.ref(model)
        del model
        assert alive() is None

        def fail(*_, **__):
            raise ValueError("no compiler")

        torch._inductor.compile_fx.compile_fx = fail
        tuned.applied.clear()
        model = build(5)
        assert_close(model(x), model.forward(x))
        assert not tuned.applied and not torch._dynamo.config.suppress_errors
    """
    run_under(tmp_path, [change("compile_model")], script)


def test_a_model_that_sets_itself_up_in_its_first_call_is_compiled_once(tmp_path):
    script = """
        class Model(nn.Sequential):
            scale = None

            def forward(self, x):
                if self.scale is None:
                    self.scale = 2
                return super().forward(x) * self.scale

        graphs, model, x = skip_inductor(), Model(nn.Linear(8, 8), nn.Tanh()), torch.randn(4, 8)
        first = model(x)
        assert not graphs
        assert_close([model(x), model(x)], [first, first])
        assert len(graphs) == 1 and tuned.applied
    """
    run_under(tmp_path, [change("compile_model", from_second_call=True)], script)


def test_blocks_share_one_graph_inside_autocast_and_no_grad(tmp_path):
    changes = [change("no_autograd"), change("compile_model", by_blocks=True), change("bfloat16_autocast")]
    script = """
        import dataclasses

        @dataclasses.dataclass
        class Result:
            value: torch.Tensor

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(3))

            def forward(self, x):
                x = x.to(torch.bfloat16 if torch.is_autocast_enabled("cpu") else x.dtype)
                for block in self.blocks:
                    x = block(x)
                self.dtype = x.dtype
                return {"result": Result(x)}

        graphs, model, x = skip_inductor(), Model(), torch.randn(4, 8)
        assert tuned.repeated_blocks(model) == list(model.blocks) and not tuned.repeated_blocks(model.blocks[0])
        value = model(x)["result"].value
        assert (model.dtype, value.dtype, value.requires_grad) == (torch.bfloat16, torch.float32, False)
        assert len(graphs) == 1 and tuned.applied == {"no_autograd", "compile_model", "bfloat16_autocast"}
        with torch.autocast("cpu", enabled=False):
            model(x)
        assert model.dtype == torch.float32

        with stops("without autograd"):
            (value * model.blocks[0][0].bias).sum().backward()
        torch.optim.SGD(model.parameters())
        model(x)["result"].value.sum().backward()
        assert model.blocks[0][0].weight.grad is not None

        layer = nn.Linear(8, 8)
        torch.utils.checkpoint.checkpoint(layer, x.requires_grad_(), use_reentrant=False).sum().backward()
    """
    run_under(tmp_path, changes, script)


def test_evaluation_drops_its_graph_and_training_keeps_it(tmp_path):
    script = """
        model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.randn(4, 8)
        trained = model(x)
        assert not tuned.applied
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
            evaluated = model.eval()(x)
        assert torch.equal(evaluated, trained) and not saved and tuned.applied == {"no_autograd_in_evaluation"}
        (trained - evaluated.mul_(2).detach()).sum().backward(retain_graph=True)
        with stops("NoAutogradInEvaluation"):
            (trained - evaluated).sum().backward()
        model(x.requires_grad_()).sum().backward()
        assert x.grad is not None
    """
    run_under(tmp_path, [change("no_autograd_in_evaluation")], script)


def test_channels_last_keeps_views_checkpoints_and_optimizers_working(tmp_path):
    require("safetensors")
    script = """
        import safetensors.torch

        class Viewer(nn.Module):
            def forward(self, x):
                return x.view(len(x), -1)

        build = lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1))
        is_converted = lambda model: not model[0].weight.is_contiguous()
        x = torch.randn(2, 3, 6, 6)

        aliased = build()
        kept = aliased.state_dict()
        aliased(x)
        assert not is_converted(aliased) and kept["0.weight"].data_ptr() == aliased[0].weight.data_ptr()

        model = build()
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        model.forward(x).sum().backward()
        optimizer.step()
        expected, old = model.forward(x), copy.deepcopy(optimizer.state_dict())
        with torch.inference_mode():
            assert_close(model(x), expected)
        weight = model[0].weight
        assert is_converted(model) and "channels_last" in tuned.applied
        assert weight.stride() == weight.grad.stride() == optimizer.state[weight]["exp_avg"].stride()
        assert optimizer.state_dict()["state"][0]["exp_avg"].is_contiguous()
        optimizer.load_state_dict(old)
        assert optimizer.state[weight]["exp_avg"].stride() == weight.stride()
        assert model.state_dict()["0.weight"].data_ptr() == weight.data_ptr()

        assert_close(model(x).view(2, -1), expected.view(2, -1))
        model(x).view(-1).sum().backward()
        with stops("invalid for input of size"):
            model(x).view(7)
        for mode in (torch.no_grad, torch.inference_mode):
            with stops("wrote to the result of `.view`"), mode():
                model(x).view(-1)[:3].zero_()
                model(x)

        flat = nn.Sequential(build(), Viewer())
        assert_close(torch.compile(flat, backend="aot_eager", fullgraph=True)(x), flat.forward(x))
        assert is_converted(flat[0])
        assert_close(torch.compile(Viewer(), backend="aot_eager", fullgraph=True)(model(x)), expected.view(2, -1))
        with stops("wrote to the result of `.view`"):
            torch.compile(lambda y: (y.view(-1).zero_(), y + 1)[1], backend="eager")(model(x).detach())
            model(x)

        volume = nn.Conv3d(2, 2, 2)
        volume(torch.randn(1, 2, 3, 3, 3))
        assert volume.weight.is_contiguous(memory_format=torch.channels_last_3d)
        folder = __file__.rpartition("/")[0]
        safetensors.torch.save_file(model.state_dict(), f"{folder}/model.safetensors")
        torch.save(model, f"{folder}/model.pt")
    """
    run_under(tmp_path, [change("channels_last")], script)
    load = """
import safetensors.torch, torch
model = torch.load("model.pt", weights_only=False)
model(torch.randn(2, 3, 6, 6)).view(2, -1)
torch.testing.assert_close(safetensors.torch.load_file("model.safetensors"), model.state_dict())
"""
    (tmp_path / "tuned.py").unlink()
    subprocess.run([PYTHON, "-c", load], cwd=tmp_path, check=True)


def test_ddp_gets_its_options_and_its_module_is_changed_in_time(tmp_path):
    changes = [
        change("ddp_buckets", as_views=True),
        change("compile_model"),
        change("channels_last"),
        change("ddp_buckets", size_mb=7),
    ]
    script = """
        graphs = skip_inductor()
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        build = lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh())
        own = nn.parallel.DistributedDataParallel(build(), bucket_cap_mb=3, gradient_as_bucket_view=False)
        assert (own.bucket_bytes_cap, own.gradient_as_bucket_view) == (3 << 20, False)
        assert tuned.applied == {"channels_last"}

        model = nn.parallel.DistributedDataParallel(build())
        assert (model.bucket_bytes_cap, model.gradient_as_bucket_view) == (7 << 20, True)
        model(torch.randn(2, 3, 6, 6)).sum().backward()
        assert graphs and model.module[0].weight.grad.is_contiguous(memory_format=torch.channels_last)
        torch.distributed.destroy_process_group()
    """
    run_under(tmp_path, changes, script)


def test_settings_give_way_to_varying_shapes_and_to_a_refusal(tmp_path):
    settings = {"torch.backends.cudnn.benchmark": True, "torch._inductor.config.triton.cudagraphs": True}
    script = """
        model = nn.Conv2d(1, 1, 1)
        for size in [4, 5] * 20:
            model(torch.ones(1, 1, size, size))
        assert torch.backends.cudnn.benchmark
        for size in range(1, 20):
            model(torch.ones(1, 1, size, size))
        assert not torch.backends.cudnn.benchmark

        for mode, has_graphs in ((None, True), ("max-autotune-no-cudagraphs", False)):
            assert torch.compile(model, mode=mode).get_compiler_config()["triton.cudagraphs"] == has_graphs
    """
    run_under(tmp_path, [settings_change("settings", settings)], script)


@pytest.mark.slow
def test_the_changes_act_together_from_a_cold_cache_and_a_warm_one(tmp_path):
    kinds = ["causal_attention", "fused_optimizer", "compile_model", "fused_attention", "channels_last"]
    script = """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.convolution = nn.Conv2d(3, 4, 3)

            def forward(self, x):
                x = self.convolution(x)
                scores = (x @ x.transpose(-1, -2)).masked_fill(torch.ones(6, 6).tril() == 0, -1e9)
                return (scores.softmax(-1) @ x).view(2, -1).sum() + x.view(2, -1).square().sum()

        model, x = Model(), torch.randn(2, 3, 8, 8)
        twin, optimizer = copy.deepcopy(model), torch.optim.AdamW(model.parameters())
        model(x).backward()
        twin.forward(x).backward()
        assert_close(model.convolution.weight.grad, twin.convolution.weight.grad, atol=1e-3, rtol=1e-3)
        optimizer.step()
        print(*tuned.applied)
    """
    for _ in range(2):
        assert set(run_under(tmp_path, [change(kind) for kind in kinds], script).split()) == set(kinds)
