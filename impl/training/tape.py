"""Autograd in sizes alone: what each operator saves, and what its backward pass makes and frees.

A step's peak memory depends on which tensors are alive together, so this replays the step as torch
would run it, with sizes in place of data. Each `Value` holds an `Allocation`, which is in the
`Ledger` from its creation until Python drops the last reference to it, like a real tensor's
storage. In the forward pass, each operator appends a `Node` to the tape. The node holds the tensors
that torch would save for the backward pass, and so keeps them alive. The backward pass pops the
nodes, latest first: each allocates its inputs' gradients, and then releases what it saved. A
checkpointed layer saves only its input, and is run again when the backward pass reaches it. The
ledger's high-water mark over all of this is the peak.

So a variable's lifetime is part of the result: in this package, a new name for a `Value`, or a
missing `del`, can change the peak.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from roofproof.impl.training.ledger import Allocation, Ledger

BF16, FP32 = 2, 4


class Value(NamedTuple):
    size: int
    itemsize: int  # bytes per element
    storage: Allocation | None  # None for a parameter, which is counted elsewhere
    node: "Node | None" = None  # None if it needs no gradient

    def view(self, node: "Node | None" = None) -> "Value":
        return Value(self.size, self.itemsize, self.storage, node)


Backward = Callable[[list[Value]], Sequence[Value | None]]
"""From a list that holds the output's gradient, which it may take, to each input's gradient."""


def keeping(found: list[Value]) -> Backward:
    """The backward pass of a leaf whose gradient stays alive in `found`."""

    def keep(gradient: list[Value]) -> list[Value]:
        found.extend(gradient)
        return []

    return keep


class Node:
    __slots__ = ("backward", "bucket", "gradients", "inputs", "joins", "moment", "saved")

    def __init__(self, tape: "Tape", inputs: Sequence[Value], backward: Backward) -> None:
        self.inputs = [(value.node, value.size, value.itemsize) for value in inputs]
        self.backward: Backward | None = backward
        self.bucket, self.moment = tape.bucket, tape.part
        self.saved: Sequence[object] = ()
        self.gradients: list[Value] = []
        self.joins = False  # it takes its gradients side by side, and not summed


class Tape:
    def __init__(self) -> None:
        self.ledger, self.bucket, self.part = Ledger(), "activations", ""
        self.autocast_cache: list[Value] = []  # bf16 copies of trained weights
        self._nodes: list[Node] = []
        self._saving, self._recomputed = True, False
        self._peak_at_last_save = self._peak_before_output = self.ledger.peak

    def enter(self, part: str, bucket: str = "activations") -> None:
        self.part, self.bucket, self.ledger.moment = part, bucket, f"the forward pass of {part}"

    def new(self, size: int, itemsize: int) -> Value:
        self._peak_before_output = self.ledger.peak
        return Value(size, itemsize, Allocation(self.ledger, self.bucket, size * itemsize))

    def record(
        self,
        output: Value,
        inputs: Sequence[Value],
        backward: Backward,
        saves: Sequence[Value] = (),
    ) -> Value:
        """`output` as the result of an operator."""
        if not any(value.node for value in inputs):
            return output.view()
        node = self.leaf(backward, inputs)
        node.saved = [value.storage if self._saving else None for value in saves]
        if saves:  # inputs are saved before the operator runs
            after = saves[-1] is output
            self._peak_at_last_save = self.ledger.peak if after else self._peak_before_output
        return output.view(node)

    def leaf(self, backward: Backward, inputs: Sequence[Value] = ()) -> Node:
        self._nodes.append(Node(self, inputs, backward))
        return self._nodes[-1]

    def branch(self) -> list[Node]:
        """Starts a graph of its own. Returns the one that `backward` should go back to."""
        outer, self._nodes = self._nodes, []
        return outer

    def backward(self, output: Node | None, gradient: list[Value], outer: list[Node]) -> None:
        """Latest operator first, as torch does it. It empties `gradient`."""
        nodes, self._nodes = self._nodes, outer
        if output:
            output.gradients.append(gradient.pop())
        while nodes:
            self._run(nodes.pop())

    def checkpoint(self, function: Callable[[Value], Value], x: Value) -> Value:
        """Saves only `x`, and runs `function` again in the backward pass."""
        outer, self._saving = self.branch(), False
        output = function(x)
        early = [*itertools.takewhile(lambda node: not node.saved, reversed(self._nodes))]
        early = [node for node in early if node.inputs]  # a parameter takes its gradient later
        self._nodes, self._saving, start, first_end = outer, True, [x.view()], [output.node]

        def again(gradient: list[Value]) -> list[Value]:
            # The backward pass gets as far as the first saved tensor before it has to recompute.
            self._accumulate(first_end[0], gradient[0])
            for index in range(len(early)):  # a name for the node would keep its gradients alive
                self._run(early[index])
            outer, found = self.branch(), list[Value]()
            end = function(start[0].view(self.leaf(keeping(found)))).node
            self.ledger.peak = self._peak_at_last_save  # torch stops at the last saved tensor
            for ended in (early, first_end, self.autocast_cache):
                ended.clear()
            self._recomputed = True
            self.backward(end, gradient, outer)
            self._recomputed = False
            return found

        return self.record(output, [x], again)

    def _run(self, node: Node) -> None:
        backward, node.backward = node.backward, None
        self.bucket, self.part = node.bucket, node.moment
        self.ledger.moment = f"the backward pass of {node.moment}"
        found = list(backward(node.gradients)) if backward and node.gradients else []
        if self._recomputed:  # a checkpoint hands each saved tensor over, and does not keep it
            node.saved = ()
        for index, (parent, size, itemsize) in enumerate(node.inputs if found else ()):
            if parent and (got := found[index]) and (got.size, got.itemsize) != (size, itemsize):
                found[index] = self.new(size, itemsize)  # summed over a broadcast, or cast
        got = backward = None
        node.gradients, node.saved = [], ()
        for parent, _, _ in node.inputs if found else ():
            self._accumulate(parent, found.pop(0))

    def _accumulate(self, node: Node | None, gradient: Value | None) -> None:
        if node and gradient:
            if node.gradients and not node.joins:
                node.gradients = [self.new(gradient.size, gradient.itemsize)]
            else:
                node.gradients.append(gradient)
