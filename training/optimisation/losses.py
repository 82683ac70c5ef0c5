"""Cross-entropy plus Dice loss, masked to the labelled targets."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

CLASS_WEIGHT = 0.3


def compute_map_loss(logits: Tensor, targets: Tensor, weights: Tensor, bce_weight: float) -> Tensor:
    """Return the weighted loss of the maps whose `weights` (batch, structures) are positive."""
    is_labelled = weights > 0
    logits, targets = logits[is_labelled].float().flatten(1), targets[is_labelled].flatten(1)
    probabilities, areas = logits.sigmoid(), targets.sum(1)
    dice = (2 * (probabilities * targets).sum(1) + 1) / (probabilities.sum(1) + areas + 1)
    # The Dice term is omitted for an empty target, where its gradient is uninformative.
    losses = bce_weight * cross_entropy(logits, targets, reduction="none").mean(1) + (1 - dice) * (areas > 0)
    return (losses * weights[is_labelled]).sum() / len(weights)


def compute_class_loss(logits: Tensor, targets: Tensor) -> Tensor:
    is_labelled = ~targets.isnan()
    return (
        CLASS_WEIGHT
        * cross_entropy(logits[is_labelled].float(), targets[is_labelled], reduction="sum")
        / len(targets)
    )
