"""The change that folds a narrow convolution's patches into channels."""

import pytest

from tests.agent.changes.running import change, run_under

pytestmark = pytest.mark.capture


def test_folded_convolutions_give_the_same_outputs_layouts_and_gradients(tmp_path):
    script = """
        import random

        graphs, draw = skip_inductor(), random.Random(0)

        def is_folded(layer, image, **options):
            torch._dynamo.reset()
            tuned.applied.clear()
            layer, image = layer.double(), image.double().requires_grad_()
            ours, theirs = torch.compile(layer, fullgraph=True, **options)(image), layer(image)
            assert_close(ours, theirs)
            assert ours.is_contiguous() == theirs.is_contiguous()
            weights, inputs = torch.randn_like(theirs), (image, *layer.parameters())
            assert_close(*(torch.autograd.grad(each, inputs, weights) for each in (ours, theirs)))
            return bool(tuned.applied)

        for _ in range(16):
            stride, channels = draw.randint(2, 4), draw.randint(1, 4)
            kernel, padding = ([draw.randint(least, least + 5) for _ in "hw"] for least in (stride, 0))
            layer = nn.Conv2d(channels, 5, kernel, stride, padding, bias=draw.random() < 0.5)
            layer.to(memory_format=draw.choice([torch.contiguous_format, torch.channels_last]))
            assert is_folded(layer, torch.randn(2, channels, draw.randint(9, 20), draw.randint(9, 20)))
            [folded] = [node for node in graphs[-1].graph.nodes if node.target is torch.conv2d]
            assert len(folded.args) == 3 and folded.args[0].meta["example_value"].shape[1] % 8 == 0

        image = torch.randn(2, 3, 12, 12)
        assert is_folded(nn.Conv2d(3, 6, 4, 4), image)
        assert is_folded(nn.Conv2d(3, 6, 3, 2, 1, padding_mode="reflect"), image)
        for left_alone in (
            nn.Conv2d(3, 6, 3, 1),
            nn.Conv2d(3, 6, 1, 2),
            nn.Conv2d(3, 6, 3, (2, 1)),
            nn.Conv2d(3, 6, 3, 2, "valid"),
            nn.Conv2d(3, 6, 3, 2, dilation=2),
            nn.Conv2d(3, 6, 3, 2, groups=3),
            nn.ConvTranspose2d(3, 3, 3, 2),
        ):
            assert not is_folded(left_alone, image), left_alone
        assert not is_folded(nn.Conv2d(8, 6, 3, 2), torch.randn(2, 8, 12, 12))
        assert not is_folded(nn.Conv2d(3, 6, 3, 2), image[0])
        assert not is_folded(nn.Conv2d(3, 6, 3, 2), image, dynamic=True)
    """
    run_under(tmp_path, [change("folded_convolutions")], script)
