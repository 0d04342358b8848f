"""torch's operators, by what they allocate and save."""

from collections.abc import Sequence

from roofproof.impl.training.tape import BF16, FP32, Tape, Value


class Operators(Tape):
    def apply(
        self,
        inputs: Sequence[Value],
        size: int | None = None,
        itemsize: int | None = None,
        *,
        saves: Sequence[Value] = (),
        saves_output: bool = False,
        temporaries: int = 0,
    ) -> Value:
        """Each input gets a new gradient, beside `temporaries` bytes. By default, elementwise."""
        output = self.new(inputs[0].size if size is None else size, itemsize or inputs[0].itemsize)
        wanted = [(value.size, value.itemsize) if value.node else None for value in inputs]

        def backward(_: list[Value]) -> list[Value | None]:
            found = [each and self.new(*each) for each in wanted]
            self.ledger.add_and_free(self.bucket, temporaries)
            return found

        return self.record(output, inputs, backward, [*saves, output] if saves_output else saves)

    def cast(self, x: Value, itemsize: int) -> Value:
        return x if x.itemsize == itemsize else self.apply([x], itemsize=itemsize)

    def scale(self, x: Value) -> Value:
        return self.apply([x])

    def copy(self, x: Value) -> Value:
        return self.record(self.new(x.size, x.itemsize), [x], list)

    def add(self, a: Value, b: Value) -> Value:
        return self.record(
            self.new(a.size, max(a.itemsize, b.itemsize)), [a, b], lambda got: got * 2
        )

    def multiply(self, a: Value, b: Value) -> Value:
        """`b` may be broadcast. Its gradient is as large as `a` until it is summed."""
        size, itemsize, wanted = a.size, max(a.itemsize, b.itemsize), [bool(a.node), bool(b.node)]
        return self.record(
            self.new(size, itemsize),
            [a, b],
            lambda _: [self.new(size, itemsize) if each else None for each in wanted],
            _each_for_the_other(a, b),
        )

    def matmul(self, a: Value, b: Value, size: int) -> Value:
        """Under autocast."""
        return self.product(self.cast(a, BF16), self.cast(b, BF16), size)

    def product(self, a: Value, b: Value, size: int) -> Value:
        return self.apply([a, b], size, saves=_each_for_the_other(a, b))

    def activation(self, x: Value) -> Value:
        return self.apply([x], saves=[x])

    def softmax(self, x: Value) -> Value:
        """In fp32. A log-softmax takes the same."""
        return self.apply([self.cast(x, FP32)], saves_output=True)

    def soft_cap(self, x: Value) -> Value:
        x = self.scale(x)
        x = self.apply([x], saves_output=True)  # tanh
        return self.scale(x)

    def part_of(self, x: Value, size: int) -> Value:
        """A slice. Its gradient is padded with zeros to the whole."""
        whole = x.size, x.itemsize
        return self.record(x._replace(size=size), [x], lambda _: [self.new(*whole)])

    def halves(self, x: Value) -> tuple[Value, Value]:
        whole, half = (x.size, x.itemsize), x._replace(size=x.size // 2)
        both = self.record(half, [x], lambda _: [self.new(*whole)])
        if both.node:
            both.node.joins = True
        return both, both

    def concatenate(self, a: Value, b: Value) -> Value:
        sizes = a.size, b.size
        return self.record(
            self.new(sum(sizes), max(a.itemsize, b.itemsize)),
            [a, b],
            lambda got: [got[0]._replace(size=size) for size in sizes],
        )


def _each_for_the_other(a: Value, b: Value) -> list[Value]:
    return [saved for saved, other in ((a, b), (b, a)) if other.node]
