"""The loss functions. ORT runs them as their function bodies."""

from ..draft import Draft
from ..faults import known_fault
from . import recipe

_NO_BFLOAT16 = known_fault("SoftmaxCrossEntropyLoss", "ONNX's function body is not valid for bfloat16.")


@recipe("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(n: Draft) -> None:
    batch, classes, *rest = n.shape(2, 4, empty=False, most=300)
    n.input(0, (batch, classes, *rest), extreme=False)
    labels = n.array("int64", (batch, *rest), 0, classes - 1)
    ignored = n.maybe("ignore_index", None, 0, -1, classes + 3)
    if ignored is not None:
        labels[n.array(bool, labels.shape)] = ignored
    n.give(1, labels)
    if n.chance():
        n.input(2, [classes], 0.1, 2)
    if n.dtype(0).name == "bfloat16":
        n.known(_NO_BFLOAT16)
    n.maybe("reduction", "mean", "none", "sum")
    n.within(magnitude=int(n.op == "SoftmaxCrossEntropyLoss"))  # The logarithm of a sum that is near 1.
