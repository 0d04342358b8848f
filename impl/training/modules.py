"""Parameters, norms and linear layers, as transformers, peft and bitsandbytes run them."""

from roofproof.impl.training.design import Design
from roofproof.impl.training.operators import Operators
from roofproof.impl.training.tape import BF16, FP32, Value
from roofproof.spec.recipe import Recipe


class Modules(Operators):
    def __init__(self, recipe: Recipe, design: Design, targets: set[str] | None) -> None:
        super().__init__()
        self.recipe, self.design, self.targets = recipe, design, targets
        self.itemsize = FP32 if recipe.precision == "mixed" else BF16
        self.adapter_itemsize = BF16 if recipe.precision == "master" else FP32
        self.tokens = recipe.batch * -(-recipe.seq_len // recipe.degree)
        self.keeps_gradients = not recipe.grad_accum_buffer or recipe.uses_fsdp

    def parameter(self, size: int, *, adapter: bool = False, has_a_gradient: bool = False) -> Value:
        itemsize = self.adapter_itemsize if adapter else self.itemsize
        if not adapter and self.recipe.method != "full":
            return Value(size, itemsize, None)

        def accumulate(gradient: list[Value]) -> list[Value]:
            gradient.clear()  # it becomes the parameter's own, or is added to that
            if self.keeps_gradients and not has_a_gradient:
                self.ledger.add("grads", size * itemsize)
            return []

        return Value(size, itemsize, None, self.leaf(accumulate))

    def norm(self, x: Value, features: int) -> Value:
        weight, itemsize = self.parameter(features), x.itemsize
        x = self.cast(x, FP32)
        # The backward pass of a square makes x to the power of one, and then twice that.
        squares = self.apply([x], saves=[x], temporaries=2 * FP32 * x.size)
        variance = self.apply([squares], x.size // features)
        del squares
        x = self.multiply(x, self.apply([variance], saves_output=True))
        if self.design.gemma_norms:
            x = self.multiply(x, self.apply([weight], itemsize=FP32))
            return self.cast(x, itemsize)
        return self.multiply(self.cast(x, itemsize), weight)

    def linear(self, name: str, x: Value, inputs: int, outputs: int, bias: bool = False) -> Value:
        """Adapted if it is a target, and in four bits under QLoRA."""
        size, quantized = x.size // inputs * outputs, self.recipe.method == "qlora"
        if quantized:
            result = self.cast(
                self._four_bit(self.cast(x, BF16), inputs * outputs, size), x.itemsize
            )
        else:
            result = self.dense(x, self.parameter(inputs * outputs), size)
        if bias and (offsets := self.parameter(outputs)).node:
            result = self.record(result, [result, offsets], lambda got: got * 2)
        if not self.adapts(name):
            return result
        x, rank = self.cast(x, self.adapter_itemsize), self.recipe.rank
        update = self.dense(x, self.parameter(rank * inputs, adapter=True), size // outputs * rank)
        update = self.dense(update, self.parameter(outputs * rank, adapter=True), size)
        update = self.scale(update)
        return self.add(result, update)

    def _four_bit(self, x: Value, weights: int, size: int) -> Value:
        """The backward pass unpacks the scales, and the matrix to the itemsize that it had."""
        inputs = x.size

        def backward(_: list[Value]) -> list[Value]:
            matrix = self.new(weights, self.itemsize)
            self.ledger.add_and_free(self.bucket, weights // 64 * FP32)
            matrix = self.cast(matrix, BF16)
            return [self.new(inputs, BF16)]

        return self.record(self.new(size, BF16), [x], backward)

    def dense(self, x: Value, weight: Value, size: int) -> Value:
        """Autocast keeps its bf16 copy of a trained weight until the forward pass ends."""
        narrow = self.cast(weight, BF16)
        if weight.node and weight.itemsize != BF16:
            self.autocast_cache.append(narrow)
        return self.matmul(x, narrow, size)

    def adapts(self, name: str) -> bool:
        return self.recipe.method != "full" and (self.targets is None or name in self.targets)
