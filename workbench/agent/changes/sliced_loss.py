"""A linear layer and cross-entropy together, a slice of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_LAYER_WEIGHT, _LAYER_BIAS = 1, 2  # their positions among the operands


def row_losses(hidden: Any, weight: Any, bias: Any, target: Any, class_weights: Any, options: dict[str, Any]) -> Any:
    logits = torch.nn.functional.linear(hidden, weight, bias)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    class_weights = None if class_weights is None else class_weights.to(logits.dtype)
    return torch.nn.functional.cross_entropy(logits, target, class_weights, reduction="none", **options)


def slice_losses(
    hidden: Any,
    weight: Any,
    bias: Any,
    target: Any,
    class_weights: Any,
    factors: Any,
    totals: dict[int, Any],
    *,
    ignore_index: int,
    label_smoothing: float,
) -> tuple[Any, Any]:
    """Each row's loss and, given a factor for each, the gradient of `hidden`. The layer's are added to `totals`.

    The gradients are written out, so that this compiles to one graph. Autograd costs the host about twice as much.
    """
    logits = torch.nn.functional.linear(hidden, weight, bias)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    counts = (target != ignore_index)[:, None]
    target, classes = target[:, None] * counts, logits.shape[1]
    weights = logits.new_ones(classes) if class_weights is None else class_weights.to(logits.dtype)
    # A row's loss is minus its log-probabilities, weighted by `spread` and at its target also by `hit`.
    hit, spread = (1 - label_smoothing) * weights[target], label_smoothing / classes * weights
    mass = hit + spread.sum() if label_smoothing else hit
    top = logits.amax(1, keepdim=True)
    weighted = hit * (logits.gather(1, target) - top)
    shifted = logits.sub_(top)
    if label_smoothing:
        weighted = weighted + (shifted * spread).sum(1, keepdim=True)
    exponentials = shifted.exp_()
    sums = exponentials.sum(1, keepdim=True)
    losses = torch.where(counts[:, 0], (mass * sums.log() - weighted)[:, 0], 0)
    if factors is None:
        return losses, None
    is_target = torch.arange(classes, device=target.device) == target
    of_logits = exponentials.mul_(mass / sums).sub_(torch.where(is_target, hit, 0))
    if label_smoothing:
        of_logits = of_logits.sub_(spread)
    of_logits = of_logits.mul_(torch.where(counts, factors[:, None], 0)).to(hidden.dtype)
    if _LAYER_WEIGHT in totals:
        totals[_LAYER_WEIGHT].add_(of_logits.T @ hidden)
    if _LAYER_BIAS in totals:
        totals[_LAYER_BIAS].add_(of_logits.sum(0))
    return losses, of_logits @ weight


@dataclass
class SlicedLoss:
    """Its `operands` are the layer's input as a matrix, its weight, and its bias or None."""

    compute_slice: Callable[..., Any]  # `slice_losses`, perhaps compiled
    chunks: int
    target: Any
    class_weights: Any
    reduction: str
    options: dict[str, Any]

    def compute(self, *operands: Any) -> Any:
        # Gradients in float16 would vanish without the loss's scale, which only the backward pass brings.
        is_early = torch.is_grad_enabled() and self.reduction != "none" and operands[0].dtype != torch.float16
        return _SlicedLossFunction.apply(self, is_early, *operands)

    def reduce(self, losses: Any) -> Any:
        return losses if self.reduction == "none" else losses.sum() / self.divisor(losses.dtype)

    def divisor(self, dtype: Any) -> Any:
        if self.reduction != "mean":
            return torch.ones((), dtype=dtype, device=self.target.device)
        counts = self.target != self.options["ignore_index"]
        if self.class_weights is not None:
            counts = self.class_weights.to(dtype)[self.target * counts] * counts
        return counts.sum().to(dtype)

    def run(self, operands: Any, wanted: list[int], upstream: Any) -> tuple[Any, dict[int, Any]]:
        """Each row's loss, and the gradients of the operands at the wanted positions."""
        hidden, weight, bias = (None if each is None else each.detach() for each in operands)
        assert hidden is not None
        wide = torch.promote_types(hidden.dtype, torch.float32)
        totals = {at: torch.zeros_like(operands[at], dtype=wide) for at in wanted if at}
        factors = (upstream / self.divisor(wide)).expand(len(hidden)).contiguous() if wanted else None
        size = -(-len(hidden) // self.chunks)
        results = []
        with torch.no_grad(), torch.autocast(hidden.device.type, enabled=False):
            for rows in (slice(start, start + size) for start in range(0, len(hidden), size)):
                given = hidden[rows], weight, bias, self.target[rows], self.class_weights
                results.append(
                    self.compute_slice(*given, None if factors is None else factors[rows], totals, **self.options)
                )
        losses, of_hidden = zip(*results, strict=True)
        gradients = {at: totals[at].to(hidden.dtype) if at else torch.cat(of_hidden) for at in wanted}
        return torch.cat(losses), gradients


class _SlicedLossFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, loss: SlicedLoss, is_early: bool, *operands: Any) -> Any:
        wanted = [at for at, is_needed in enumerate(context.needs_input_grad[2:]) if is_needed]
        losses, gradients = loss.run(operands, wanted if is_early else [], 1.0)
        context.loss, context.wanted = loss, wanted
        context.save_for_backward(*operands, loss.target, *gradients.values())
        return loss.reduce(losses)

    @staticmethod
    def backward(context: Any, upstream: Any) -> Any:
        loss, wanted, saved = context.loss, context.wanted, context.saved_tensors
        operands, early = saved[:3], saved[4:]
        if torch.is_grad_enabled():  # gradients of gradients need the whole graph
            views = [None if each is None else each.view_as(each) for each in operands]
            with torch.autocast(upstream.device.type, enabled=False):
                whole = loss.reduce(
                    row_losses(views[0], views[1], views[2], saved[3], loss.class_weights, loss.options)
                )
            found = torch.autograd.grad(whole, [views[at] for at in wanted], upstream, create_graph=True)
        elif early:
            found = [gradient * upstream for gradient in early]
        else:
            found = loss.run(operands, wanted, upstream)[1].values()
        return None, None, *map(dict(zip(wanted, found, strict=True)).get, range(3))
