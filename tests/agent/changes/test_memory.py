"""The changes that save memory. Each is compared with a twin of the model that it leaves alone."""

import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.agent.changes.running import change, run_under
from tests.capturing import PYTHON, require
from workbench.model.changes import settings_change

pytestmark = pytest.mark.capture

MEASURES = """
def peak_bytes(work):
    with torch.profiler.profile(profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return int(torch.tensor([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]).cumsum(0).max())

def gradients(model):
    return [weight.grad for weight in model.parameters()]

def train(call, *inputs):
    torch.manual_seed(0)
    call(*inputs).square().mean().backward()
"""
STACK = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.Tanh(), nn.Dropout(), nn.Linear(64, 16))

    def forward(self, x):
        return x + self.layers(x)

class Stack(nn.Module):
    def __init__(self, name="blocks", block=Block):
        super().__init__()
        torch.manual_seed(0)
        self.name = name
        self.add_module(name, nn.ModuleList(block() for _ in range(4)))

    def forward(self, x):
        for block in getattr(self, self.name):
            x = block(x)
        return x

def assert_same(model, twin):
    assert_close(gradients(model), gradients(twin))
    assert_close(list(model.buffers()), list(twin.buffers()))

x = torch.randn(2048, 16)
"""
CHECKPOINTS = change("checkpoint_blocks", paths=[f"blocks.{number}" for number in range(4)])


def run(folder, changes, script):
    return run_under(folder, changes, MEASURES + STACK + textwrap.dedent(script))


def test_checkpointed_blocks_halve_the_peak_and_change_their_state_once(tmp_path):
    script = """
        model, twin = Stack(), Stack("others")
        with torch.no_grad():
            Stack()(x)
        assert not tuned.applied
        assert peak_bytes(lambda: train(model, x)) < 0.5 * peak_bytes(lambda: train(twin, x))
        assert_same(model, twin)
        assert tuned.applied == {"checkpoint_blocks"}

        class Cache:
            def __init__(self):
                self.seen = []

        class Stateful(nn.Linear):
            def __init__(self):
                super().__init__(16, 16)
                self.calls = 0
                self.register_buffer("level", torch.ones(16))

            def forward(self, *, x, cache):
                self.calls += 1
                self.level.data.add_(x.detach().abs().mean(0))
                cache.seen.append(x)
                return (super().forward(sum(cache.seen)) / self.level.clone() / self.calls).tanh()

        class Cached(Stack):
            def forward(self, x):
                self.cache = Cache()
                for block in getattr(self, self.name):
                    x = block(x=x, cache=self.cache)
                return x

        model, twin = Cached(block=Stateful), Cached("others", Stateful)
        for each in (model, twin):
            loss = each(x).mean()
            loss.backward(retain_graph=True), loss.backward()
        assert_same(model, twin)
        assert model.blocks[0].calls == 1 and len(model.cache.seen) == 4
        loss = model(batch := x.clone()).sum()
        batch.zero_()
        with stops("changed in place"):
            loss.backward()

        layer = lambda width: nn.Sequential(nn.Linear(16, width), nn.Linear(width, 16))
        plain = nn.Sequential()
        plain.add_module("blocks", nn.Sequential(*map(layer, (4, 5, 6, 7))))
        train(plain, x)
        assert_close(torch.jit.script(plain)(x), plain(x))
        torch.save(plain, __file__.rpartition("/")[0] + "/model.pt")

        stages = nn.Sequential(layer(4), nn.Sequential(Block(), Block()), nn.Sequential(Block(), Block()))
        assert tuned.checkpointable_blocks(torch.compile(stages)) == ["1.0", "1.1", "2.0", "2.1"]
        assert tuned.checkpointable_blocks(plain) == tuned.CHANGES[0].paths
        assert tuned.checkpointable_blocks(Block()) == []
    """
    run(tmp_path, [CHECKPOINTS], script)
    (tmp_path / "tuned.py").unlink()
    load = "import torch; torch.load('model.pt', weights_only=False)(torch.ones(2, 16)).sum().backward()"
    subprocess.run([PYTHON, "-c", load], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_blocks_are_checkpointed_inside_the_scripts_compiled_code(tmp_path):
    script = """
        def compile_blocks(model):
            for block in getattr(model, model.name):
                block.compile(backend="aot_eager")
            return model

        for compiled in (
            lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
            lambda model: torch.compile(lambda x: model(x), backend="aot_eager", fullgraph=True),
            compile_blocks,
        ):
            tuned.applied.clear()
            models, peaks = (Stack(), Stack("others")), []
            for call in map(compiled, models):
                train(call, x)
                peaks.append(peak_bytes(lambda: train(call, x)))
            assert_same(*models)
            assert peaks[0] < 0.7 * peaks[1] and tuned.applied, peaks

        class Broken(Block):
            def forward(self, x):
                x = super().forward(x)
                torch._dynamo.graph_break()
                return x.tanh()

        model, twin = Stack(block=Broken), Stack("others", Broken)
        train(torch.compile(model, backend="aot_eager"), x), train(twin, x)
        assert_same(model, twin)
    """
    run(tmp_path, [CHECKPOINTS], script)


@pytest.mark.slow
@pytest.mark.parametrize("by_blocks", [False, True])
def test_checkpoints_reach_the_graphs_of_a_compiled_model(tmp_path, by_blocks):
    script = """
        graphs = skip_inductor()
        Stack()(x)
        assert graphs and all("tag_activation_checkpoint" in graph.code for graph in graphs)
        assert tuned.applied == {"checkpoint_blocks", "compile_model"}
    """
    changes = [CHECKPOINTS, change("compile_model", by_blocks=by_blocks)]
    run(tmp_path, changes[:: -1 if by_blocks else 1], script)


def test_a_chunked_loss_equals_the_whole_one(tmp_path):
    script = """
        import itertools

        embedding, head = nn.Embedding(500, 8), nn.Linear(8, 500)
        head.weight = embedding.weight
        ids, target = torch.randint(500, (2, 3, 67))
        target[0] = 7  # so that the chunks count different numbers of rows

        def compare(loss_of, dtype=None, scale=1.0, **tolerance):
            results = []
            for call in (head, head.forward):
                with torch.autocast("cpu", dtype, enabled=dtype is not None):
                    loss = loss_of(logits := call(embedding(ids)))
                upstream = scale * torch.linspace(1, 2, loss.numel()).view(loss.shape)
                results.append((loss, *(g / scale for g in torch.autograd.grad(loss, head.parameters(), upstream))))
                if call is head:
                    stayed_lazy = logits._form.layer.logits is None
            assert_close(*results, **(tolerance or {"atol": 1e-4, "rtol": 1e-4}))
            return stayed_lazy

        flat = lambda logits, **options: F.cross_entropy(logits.view(-1, 500), target.view(-1), **options)
        cases = itertools.product(("mean", "sum", "none"), (None, torch.rand(500)), (0.0, 0.1))
        for reduction, weight, smoothing in cases:
            options = dict(reduction=reduction, weight=weight, label_smoothing=smoothing, ignore_index=7)
            assert compare(lambda logits: flat(logits, **options))
        assert tuned.applied == {"chunked_loss"}
        assert compare(lambda y: nn.CrossEntropyLoss(reduction="none")(y.transpose(1, 2), target))
        assert compare(lambda y: F.cross_entropy(y[:, :-1].contiguous().flatten(0, 1), target[:, 1:].flatten()))
        assert compare(lambda y: F.cross_entropy(y[..., 1:, :].double().permute(0, 2, 1), target[:, 1:]))
        assert compare(lambda y: flat(y.float()), torch.bfloat16, atol=2e-3, rtol=2e-2)
        assert compare(lambda y: flat(y) * 1e-4, torch.float16, 2.0**24, atol=2e-8, rtol=1e-2)
        assert compare(lambda y: flat(y, ignore_index=7) * 3, scale=1024.0)

        class Doubled(torch.autograd.Function):
            forward = staticmethod(lambda _, logits: logits * 2)
            backward = staticmethod(lambda _, upstream: upstream * 2)

        def written(logits):
            view, copied = logits.view(-1, 500), logits.double()
            logits[..., 3] = 0
            return flat(view) + flat(copied)

        def read_first(logits):
            with torch.no_grad():
                logits.argmax(-1)
            return flat(logits)

        for loss_of in (
            written,
            read_first,
            lambda y: flat(Doubled.apply(y)),
            lambda y: flat(y) + torch.cat([y, y]).logsumexp(-1).mean(),
            lambda y: F.cross_entropy(y[..., :400].transpose(1, 2), target % 400),
            lambda y: F.cross_entropy(y, target[:, :1].expand(3, 500) % 67),
            lambda y: F.cross_entropy(y[0], torch.full((67, 500), 1 / 500)),
        ):
            assert not compare(loss_of)
        compare(lambda y: torch.autograd.grad(flat(y), head.weight, create_graph=True)[0].square().sum())
        with stops("changed its logits in place"):
            (logits := head(embedding(ids))).mul_(2)
            Doubled.apply(logits).sum().backward()

        logits, expected = head(embedding(ids)), head.forward(embedding(ids))
        flat(logits).backward()
        torch.optim.AdamW(head.parameters(), lr=1, fused=True).step()
        assert_close(logits.detach(), expected)
        torch.save(head(embedding(ids)), saved := io.BytesIO())
        assert b"tuned" not in saved.getvalue()

        step = lambda call: lambda: flat(call(embedding(ids))).backward()
        assert peak_bytes(step(head)) < 0.45 * peak_bytes(step(head.forward))
        head.register_forward_hook(lambda *call: call[2] * 0)
        assert not head(embedding(ids)).any()
    """
    run(tmp_path, [change("chunked_loss", classes=500)], script)


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_chunked_loss_handles_masked_classes_ignored_rows_and_bad_targets(tmp_path, is_compiled):
    script = f"""
        tuned.CHANGES[0]._should_compile = {is_compiled}
        head, x, target = nn.Linear(8, 500), torch.randn(203, 8, requires_grad=True), torch.randint(1, 500, (203,))
        target[:60] = -100

        def compare(target, **options):
            losses = [F.cross_entropy(call(x), target, **options) for call in (head, head.forward)]
            results = [(loss, *torch.autograd.grad(loss, [x, *head.parameters()])) for loss in losses]
            assert_close(*results, equal_nan=True)

        compare(target, weight=torch.rand(500), label_smoothing=0.1)
        compare(torch.full_like(target, -100))
        with torch.no_grad():
            assert_close(F.cross_entropy(head(x), target), F.cross_entropy(head.forward(x), target))
            head.bias[0] = -math.inf
            head.bias[1:] += 1000
        compare(target)
        assert tuned.applied and tuned.CHANGES[0]._can_compile
        tuned.CHANGES[0]._should_compile = False
        with stops("out of bounds", IndexError):
            F.cross_entropy(head(x), torch.full_like(target, 500))
    """
    run(tmp_path, [change("chunked_loss", classes=500)], script)


def test_a_check_reads_lazy_logits_in_pieces(tmp_path):
    script = """
        from workbench.agent.experiment import summaries

        summaries._ROWS = 40
        head, x = nn.Linear(8, 500), torch.randn(6, 40, 8)
        summarize = lambda logits: vars(summaries.summarize("outputs", "", 0, summaries.local_values(logits)))
        for form in (lambda y: y, lambda y: y[:, 1:].double().transpose(1, 2), lambda y: y.movedim(2, 0)):
            logits = form(head(x))
            found, expected = summarize(logits), summarize(form(head.forward(x)))
            assert logits._form.layer.logits is None
            for name in ("sketch", "sample"):
                assert_close(found.pop(name), expected.pop(name), atol=1e-3, rtol=1e-4)
            assert found == expected
        assert peak_bytes(lambda: summarize(head(x))) < head.forward(x).nbytes / 4
    """
    path = f"import sys; sys.path.append({str(Path(__file__).parents[3])!r})\n"
    run(tmp_path, [change("chunked_loss", classes=500)], path + textwrap.dedent(script))


@pytest.mark.slow
def test_a_compiled_language_model_gets_checkpoints_and_a_chunked_loss(tmp_path):
    require("transformers")
    script = """
        from transformers import GPT2Config, GPT2LMHeadModel

        graphs = []

        def backend(graph, inputs):
            graphs.append(graph.code)
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

        config = GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=5000, use_cache=False)
        model, ids = GPT2LMHeadModel(config), torch.randint(5000, (4, 64))
        twin = nn.ModuleList([copy.deepcopy(model)])
        twin[0].lm_head.register_forward_hook(lambda *_: None)
        twin.forward = lambda **inputs: twin[0](**inputs)
        outputs = []

        def step(call):
            torch.manual_seed(0)
            with torch.autocast("cpu", torch.bfloat16):
                outputs.append(call(input_ids=ids, labels=ids))
            outputs[-1].loss.backward()

        compiled = torch.compile(model, backend=backend)
        step(compiled), step(twin)
        assert peak_bytes(lambda: step(compiled)) < 0.4 * peak_bytes(lambda: step(twin))
        assert sum(code.count("higher_order.tag_activation_checkpoint(") for code in graphs) == 2
        assert tuned.applied == {"chunked_loss", "checkpoint_blocks"} and tuned.CHANGES[0]._can_compile
        assert outputs[0].logits._form.layer.logits is None
        assert_close(gradients(model), gradients(twin), atol=2e-3, rtol=2e-2)
        assert_close(dict(outputs[0]), dict(outputs[1]), atol=1e-2, rtol=1e-2)

        head = nn.Linear(16, 5000)
        assert type(torch.compile(lambda x: head(x), backend="eager", fullgraph=True)(x)) is torch.Tensor
    """
    blocks = change("checkpoint_blocks", paths=["transformer.h.0", "transformer.h.1"])
    run(tmp_path, [change("chunked_loss", classes=5000), blocks], script)


def test_freed_gradients_leave_momentum_and_decay_as_they_were(tmp_path):
    script = """
        model = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
        twin = copy.deepcopy(model)
        optimizer, twins_optimizer = (torch.optim.AdamW(each.parameters(), weight_decay=0.5) for each in (model, twin))
        for used in ([0, 1], [0], [], [1]):
            for each, stepper in ((model, optimizer), (twin, twins_optimizer)):
                for number in used:
                    train(each[number], x)
                stepper.step()
            assert_close(gradients(model), gradients(twin))
            (optimizer if used else model).zero_grad(set_to_none=False)
            assert gradients(model) == [None] * 6
            torch._foreach_zero_(gradients(twin)[:4])
        assert_close(model.state_dict(), twin.state_dict())
        assert tuned.applied == {"gradients_to_none"}

        train(model[0], x)
        assert not model[1].weight.grad.any()
        kept, alias = model[0].weight.grad, model[0].bias.grad.data
        optimizer.zero_grad(False)
        assert model[0].weight.grad is kept and model[0].bias.grad.data_ptr() == alias.data_ptr() and not alias.any()
        optimizer.zero_grad()
        train(model[0], x)
        assert model[1].weight.grad is None
    """
    run(tmp_path, [change("gradients_to_none")], script)


@pytest.mark.slow
def test_offloaded_activations_come_back_the_same_and_weights_stay(tmp_path):
    script = """
        twin = Stack()
        train(twin, x)
        assert not tuned.applied

        tuned._copying_stream, tuned._LEAST_OFFLOADED_BYTES = lambda tensor: 0, 1024  # the CPU stands in for a GPU
        model = Stack()
        train(model, x)
        assert_same(model, twin)
        assert tuned.applied == {"offload_activations"}

        offload, weight = tuned.CHANGES[0], model.blocks[0].layers[0].weight
        assert all(offload._pack(each).data_ptr() == weight.data_ptr() for each in (weight, weight.T))
        assert offload._pack(x)[0] is offload._pack(x.T)[0]
        for view in (x[1:, 3:12].T, x[:1].expand(99, 16)):
            back = tuned._bring_back(offload._pack(view))
            assert torch.equal(back, view) and back.stride() == view.stride() and back.data_ptr() != view.data_ptr()

        graphs = []
        backend = lambda graph, inputs: graphs.append(graph) or torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        for compiled in (lambda model: model, lambda model: lambda x: model(x)):
            tuned.applied.clear()
            train(torch.compile(compiled(model := Stack()), backend=backend), x)
            assert_same(model, twin)
            assert tuned.applied and {graph.code.count("functional.batch_norm(") for graph in graphs} - {0} == {1}
    """
    run(tmp_path, [change("offload_activations")], script)


def test_expandable_segments_keep_the_users_allocator_settings(tmp_path):
    script = """
        import os

        for name in tuned._ALLOCATOR_VARIABLES:
            os.environ.pop(name, None)
        segments, = tuned.CHANGES
        assert any(call == segments._turn_on for call, _ in torch.cuda._queued_calls) or torch.cuda.is_initialized()
        torch._C._accelerator_setAllocatorSettings = print
        for settings in ("", "max_split_size_mb:64", "expandable_segments:False", "backend:cudaMallocAsync"):
            os.environ["PYTORCH_ALLOC_CONF"] = settings
            segments._turn_on()
    """
    said = run(tmp_path, [change("expandable_segments")], script)
    assert said.split() == ["expandable_segments:True", "max_split_size_mb:64,expandable_segments:True"]


@pytest.mark.slow
def test_a_memory_budget_spares_graphs_that_draw_random_numbers(tmp_path):
    script = """
        def saved_bytes(model):
            saved = []
            with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes) or t.detach(), lambda t: t):
                output = torch.compile(model)(x)
            return sum(saved), output

        build = lambda last: nn.Sequential(nn.Linear(16, 64, bias=False), nn.Tanh(), nn.Linear(64, 16), last)
        assert saved_bytes(build(nn.Identity()))[0] < 2 * x.nbytes
        size, output = saved_bytes(model := build(nn.Dropout()))
        output.sum().backward()
        assert size > 4 * x.nbytes
        assert_close(model[2].bias.grad, 2.0 * (output != 0).sum(0))
    """
    run(tmp_path, [settings_change("budget", {"torch._functorch.config.activation_memory_budget": 0.0})], script)
