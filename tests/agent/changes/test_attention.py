"""The changes to attention."""

import pytest

from tests.agent.changes.running import change, run_under

pytestmark = pytest.mark.capture


def test_only_masks_that_are_proven_causal_are_replaced(tmp_path):
    script = """
        from torch.nn.attention.bias import causal_lower_right

        skip_inductor()
        q, lower = torch.randn(2, 2, 6, 8), torch.ones(6, 6).tril().bool()
        attend = torch._C._nn.scaled_dot_product_attention

        def is_replaced(mask_of, is_compiled=True):
            torch._dynamo.reset()
            tuned.applied.clear()
            run = lambda q, given: F.scaled_dot_product_attention(q, q, q, mask_of(given))
            result = (torch.compile(run, fullgraph=True) if is_compiled else run)(q, lower)
            assert_close(result, attend(q, q, q, mask_of(lower)))
            return bool(tuned.applied)

        def filled(_):
            mask, places = torch.full((6, 6), torch.finfo(torch.float32).min), torch.arange(6)
            mask.masked_fill_(places <= places.view(6, 1), 0)
            return mask.expand(2, 1, 6, 6)

        def edited(given):
            mask = torch.ones(6, 6).tril().bool()
            mask[1:][:, 0] = given[1:, 0]
            return mask

        def mapped(_):
            across = torch.vmap(lambda row, column: column <= row, (None, 0))
            return torch.vmap(across, (0, None))(torch.arange(6), torch.arange(6))

        assert is_replaced(lambda _: torch.ones(6, 6).tril().bool()) and is_replaced(filled) and is_replaced(mapped)
        assert not is_replaced(lambda given: given) and not is_replaced(edited)
        assert not is_replaced(lambda _: torch.ones(6, 6).tril(1).bool())
        assert not is_replaced(lambda _: torch.ones(6, 6).triu(1) * -5)
        assert not is_replaced(lambda _: (torch.rand(6, 6) + 1).tril() > 0)

        assert is_replaced(lambda given: given[:, :], False) and is_replaced(filled, False)
        lower[3, 0] = False
        assert not is_replaced(lambda given: given[:, :], False)
        expected = attend(q, q, q, is_causal=True)
        assert_close(F.scaled_dot_product_attention(q, q, q, causal_lower_right(6, 6)), expected)

        def scripted(q):
            return F.scaled_dot_product_attention(q, q, q, is_causal=True)

        assert_close(torch.jit.script(scripted)(q), expected)
        layer = nn.TransformerEncoderLayer(8, 2, dropout=0)
        assert_close(torch.compile(layer, fullgraph=True)(q[0]), layer(q[0]))
    """
    run_under(tmp_path, [change("causal_attention")], script)


def test_a_causal_mask_is_followed_into_and_past_checkpointed_blocks(tmp_path):
    script = """
        from torch.utils.checkpoint import checkpoint

        graphs, q = skip_inductor(), torch.randn(2, 2, 6, 8, requires_grad=True)
        block = lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask[:, :6])

        def spoiling(q, mask):
            mask[3, 0] = False
            return q * 2

        def causal_calls(mask_of, first=block):
            def run(q, given):
                mask = mask_of(given)
                for each in (first, block):
                    q = checkpoint(each, q, mask, use_reentrant=False)
                return block(q, mask)

            torch._dynamo.reset()
            given = torch.ones(6, 6).tril().bool()
            assert_close(torch.compile(run, fullgraph=True)(q, given), run(q, given))
            return sum(bool(node.kwargs.get("is_causal")) for part in graphs[-1].modules() for node in part.graph.nodes)

        made = lambda _: torch.ones(6, 6).tril().bool()
        assert (causal_calls(made), causal_calls(lambda given: given), causal_calls(made, spoiling)) == (3, 0, 0)
    """
    run_under(tmp_path, [change("causal_attention")], script)


def test_written_out_attention_is_fused_with_equal_results_and_gradients(tmp_path):
    script = """
        graphs = skip_inductor()
        q, k, v = (torch.randn(2, 3, 6, 8, requires_grad=True) for _ in range(3))
        padding = torch.rand(2, 1, 1, 6) > 0.5
        padding[0], padding[1, ..., 0] = True, False  # one sequence is all padding
        bias = torch.randn(3, 6, 6, requires_grad=True)

        def acts(attention, dynamic=False):
            torch._dynamo.reset()
            tuned.applied.clear()
            results = [run() for run in (torch.compile(attention, fullgraph=True, dynamic=dynamic), attention)]
            assert_close(*results)
            losses = [result.square().sum() for result in results]
            gradients = [torch.autograd.grad(loss, [q, k, v, bias], allow_unused=True) for loss in losses]
            assert_close(*gradients, atol=1e-4, rtol=1e-4)
            return {kind.partition("_")[0] for kind in tuned.applied}

        scores = lambda: q @ k.transpose(-2, -1) / math.sqrt(8)
        padded = lambda: (scores().masked_fill(padding, -1e9).softmax(-1) @ v).view(2, -1)
        assert acts(padded) == acts(padded, dynamic=True) == {"fused"}
        assert acts(lambda: F.dropout(F.softmax(bias + scores(), -1, dtype=torch.float32), 0.5, False) @ v) == {"fused"}
        assert acts(lambda: torch.bmm((0.5 * torch.bmm(q[0], k[0].mT)).softmax(2), v[0])) == {"fused"}
        product = lambda: torch.einsum("bhid,bhjd->bhij", q, k) / torch.full([], 3.0)
        assert acts(lambda: torch.einsum("bhij,bhjd->bhid", product().softmax(-1), v)) == {"fused"}
        causal = lambda: torch.where(torch.ones(6, 6).tril().bool(), scores(), -math.inf).softmax(-1) @ v
        assert acts(causal) == {"fused", "causal"}
        assert acts(lambda: torch.utils.checkpoint.checkpoint(causal, use_reentrant=False)) == {"fused", "causal"}

        def also_weights():
            weights = scores().softmax(-1)
            return (weights @ v).sum() + weights.square().sum()

        def overwritten():
            query = q.clone().detach()
            weights = (query @ k.detach().mT).softmax(-1)
            query.zero_()
            return weights @ v

        assert not acts(also_weights) and not acts(overwritten) and not acts(lambda: scores().softmax(-2) @ v)
        assert not acts(lambda: scores().masked_fill(padding, -2).softmax(-1) @ v)

        torch._dynamo.reset()
        with torch.autocast("cpu"):
            assert_close(torch.compile(padded)(), padded(), atol=0.05, rtol=0.05)
        assert "scaled_dot_product_attention" in graphs[-1].code
    """
    run_under(tmp_path, [change("causal_attention"), change("fused_attention")], script)


def test_a_back_end_comes_first_unless_the_script_chooses(tmp_path):
    script = """
        from torch.nn.attention import SDPBackend, sdpa_kernel

        first = lambda: SDPBackend(torch._C._get_sdp_priority_order()[0])
        with sdpa_kernel([SDPBackend.MATH], set_priority=True):
            F.scaled_dot_product_attention(*torch.ones(3, 1, 1, 2, 2))
            assert first() == SDPBackend.MATH
        assert first() == SDPBackend.EFFICIENT_ATTENTION and torch.backends.cuda.flash_sdp_enabled()
        assert "efficient" in torch.compiler.config.cache_key_tag
    """
    run_under(tmp_path, [change("attention_backend", first="efficient")], script)
