"""One decoder layer's forward pass. Each local lives as long as it does in transformers."""

import math
from collections.abc import Callable

from roofproof.impl.model import FUSED_GATE, Attention, Experts, Layer, Mlp
from roofproof.impl.training.modules import Modules
from roofproof.impl.training.tape import BF16, FP32, Value

_INDEX = 8  # bytes
_WEIGHTED_SUM_BYTES = 2**28  # transformers weights the experts' outputs this much at a time
_WIDEST_GROUPED_HEAD = 256  # past this, or with a mask, SDPA is given repeated keys and values


def decoder_layer(m: Modules, layer: Layer, hidden: int, x: Value) -> Value:
    assert isinstance(layer.mixer, Attention)
    assert layer.feed_forward
    output, probabilities = _attention(m, layer.mixer, hidden, m.norm(x, hidden))
    x = m.add(x, _branch_end(m, output, hidden))
    output = m.norm(x, hidden)
    if isinstance(layer.feed_forward, Experts):
        output = _mixture(m, layer.feed_forward, hidden, output)
    else:
        output = _mlp(m, layer.feed_forward, hidden, output)
    output = _branch_end(m, output, hidden)
    del probabilities
    return m.add(x, output)


def is_masked(m: Modules, window: int | None) -> bool:
    return m.recipe.eager_attention or (window is not None and m.recipe.seq_len >= window)


def _branch_end(m: Modules, x: Value, hidden: int) -> Value:
    if m.design.norms_after:
        return m.norm(x, hidden)
    return m.scale(x) if m.design.scales_branches else x


def _attention(m: Modules, mixer: Attention, hidden: int, x: Value) -> tuple[Value, Value | None]:
    widths = {"q_proj": mixer.query_width, "k_proj": mixer.kv_width, "v_proj": mixer.kv_width}
    if mixer.fused_qkv:
        fused = m.linear(mixer.fused_qkv, x, hidden, sum(widths.values()))
        q, k, v = (m.part_of(fused, m.tokens * width) for width in widths.values())
    else:
        projected = (m.linear(name, x, hidden, n, mixer.qkv_bias) for name, n in widths.items())
        if mixer.qk_norm and not m.design.gemma_norms:  # Qwen normalizes each as it is made
            q, k = (m.norm(next(projected), mixer.head_dim) for _ in range(2))
            (v,) = projected
        else:
            q, k, v = projected
    if mixer.qk_norm and m.design.gemma_norms:
        q = m.norm(q, mixer.head_dim)
        k = m.norm(k, mixer.head_dim)
    q, k = _rotated(m, q, mixer.head_dim), _rotated(m, k, mixer.head_dim)
    if m.recipe.degree > 1:  # Ulysses: each rank receives all the tokens of some of the heads
        copies = math.lcm(mixer.kv_heads, m.recipe.degree) // mixer.kv_heads
        q, k, v = m.scale(q), m.apply([k], k.size * copies), m.apply([v], v.size * copies)
    attend = _eager if m.recipe.eager_attention else _flash
    output, probabilities = attend(m, mixer, q, k, v)
    if m.recipe.degree > 1:
        output = m.scale(output)
    return m.linear("o_proj", output, mixer.query_width, hidden, mixer.out_bias), probabilities


def _rotated(m: Modules, x: Value, head_dim: int) -> Value:
    angles, whole = Value(0, m.itemsize, None), x
    if m.design.rope_concatenates:
        x = m.part_of(whole, whole.size // head_dim * m.design.rotated(head_dim))
        rest = m.part_of(whole, whole.size - x.size)
    cosines = m.multiply(x, angles)
    first, second = m.part_of(x, x.size // 2), m.part_of(x, x.size - x.size // 2)
    turned = m.add(cosines, m.multiply(m.concatenate(m.scale(second), first), angles))
    del cosines
    return m.concatenate(turned, rest) if m.design.rope_concatenates else turned


def _repeated(m: Modules, x: Value, size: int, *, lazily: bool) -> Value:
    """A single KV head can be repeated as a view."""
    if x.size == size:
        return x
    return m.record(x._replace(size=size) if lazily else m.new(size, x.itemsize), [x], list)


def _flash(m: Modules, mixer: Attention, q: Value, k: Value, v: Value) -> tuple[Value, None]:
    masked = is_masked(m, mixer.window)
    if masked or mixer.head_dim > _WIDEST_GROUPED_HEAD:
        k, v = (_repeated(m, x, q.size, lazily=mixer.kv_heads == 1) for x in (k, v))
    inputs = [m.cast(x, BF16) for x in (q, k, v)]
    additive_mask = m.new(m.recipe.batch * m.recipe.seq_len**2 if masked else 0, BF16)
    log_sum_exp = m.new(m.tokens * mixer.heads, FP32)
    output = m.apply(inputs, saves=[*inputs, additive_mask, log_sum_exp], saves_output=True)
    # Concatenated queries are laid out by head. So is the output, which must then be copied.
    return m.copy(output) if m.design.rope_concatenates and mixer.heads > 1 else output, None


def _eager(m: Modules, mixer: Attention, q: Value, k: Value, v: Value) -> tuple[Value, Value]:
    one_request = m.recipe.batch == 1
    k, v = (_repeated(m, x, q.size, lazily=mixer.kv_heads == 1) for x in (k, v))

    def batched(x: Value, by_head: bool) -> Value:
        """A batched product copies what it cannot view as one stack of matrices."""
        viewable = one_request or by_head or mixer.heads == 1
        return m.cast(x, BF16) if viewable else m.copy(m.cast(x, BF16))

    repeated = 1 < mixer.kv_heads < mixer.heads
    joined = m.design.rope_concatenates
    scores = m.product(
        batched(q, joined),
        batched(k, repeated or (joined and mixer.kv_heads > 1)),
        m.tokens * mixer.heads * m.recipe.seq_len,
    )
    scores = m.scale(scores)
    if m.design.caps_scores:
        scores = m.soft_cap(scores)
    scores = m.add(scores, Value(0, m.itemsize, None))
    scores = m.cast(m.softmax(scores), q.itemsize)
    output = m.product(m.cast(scores, BF16), batched(v, repeated), q.size)
    return m.copy(output) if mixer.heads > 1 else output, scores


def _mlp(m: Modules, mlp: Mlp, hidden: int, x: Value) -> Value:
    if mlp.names == FUSED_GATE:
        gate, up = m.halves(m.linear("gate_up_proj", x, hidden, 2 * mlp.width))
        gated = m.multiply(up, m.activation(gate))
    else:
        gated = m.activation(m.linear("gate_proj", x, hidden, mlp.width, mlp.bias))
        gated = m.multiply(gated, m.linear("up_proj", x, hidden, mlp.width, mlp.bias))
    return m.linear("down_proj", gated, mlp.width, hidden, mlp.bias)


def _mixture(m: Modules, part: Experts, hidden: int, x: Value) -> Value:
    shared = part.shared and _mlp(m, part.shared, hidden, x)
    router = _expert_weight(m, 1, hidden, part.total, m.recipe.rank)()
    probabilities = m.softmax(m.dense(x, router, m.tokens * part.total))
    chosen = m.new(m.tokens * part.per_token, _INDEX)
    itemsize = FP32 if m.design.fp32_routing else BF16
    weights = m.apply([probabilities], chosen.size, itemsize, saves=[chosen])
    output = _experts(m, part, hidden, x, weights)
    if not shared:
        return output
    gate = m.apply([m.linear("shared_expert_gate", x, hidden, 1)], saves_output=True)
    return m.add(output, m.multiply(shared, gate))


def _experts(m: Modules, part: Experts, hidden: int, x: Value, weights: Value) -> Value:
    """Each token is copied once for each of its experts. Autocast leaves these products alone."""
    visits, width, rank = weights.size, part.expert.width, m.recipe.rank
    down = _expert_weight(m, part.total, width, hidden, rank)
    gate_up = _expert_weight(m, part.total, hidden, 2 * width, 2 * rank)
    order = m.new(2 * visits, _INDEX)
    # For a single expert, peft holds the adapters' products beside their sums with the weights.
    holds_updates = part.total == 1 and _adapts_experts(m)
    updates = m.new(3 * width * hidden if holds_updates else 0, m.itemsize)
    copies = m.apply([x], visits * hidden, saves=[order], temporaries=x.size * x.itemsize)
    widening = gate_up()  # peft keeps it until the experts are done
    gate, up = m.halves(m.product(copies, widening, visits * 2 * width))
    rows = m.multiply(m.activation(gate), up)
    del gate, up
    rows = m.product(rows, down(), visits * hidden)
    rows = m.apply([rows], saves=[rows, order])  # back in the tokens' order
    output = _weighted_sum(m, rows, weights, x)
    del updates
    return output


def _weighted_sum(m: Modules, rows: Value, weights: Value, like: Value) -> Value:
    wide, chunk = max(rows.itemsize, weights.itemsize), _WEIGHTED_SUM_BYTES
    if rows.size * wide > chunk:
        # The backward pass concatenates the chunks' gradients into one more tensor of that size.
        rows = m.record(rows, [rows], lambda got: [m.new(*got[0][:2])])
        m.ledger.add_and_free(m.bucket, chunk)
        # The last chunk to go back has two wide gradients, and a cast on the way in or out.
        narrowed, summed = chunk * rows.itemsize // wide, chunk * like.size // rows.size
        extra = 2 * chunk - narrowed
        if wide > rows.itemsize:
            extra += max(narrowed, summed)
        if wide == BF16:  # the fp32 sum's gradient is expanded as it is cast back
            extra += chunk
        return m.apply([rows, weights], like.size, saves=[rows, weights], temporaries=extra)
    products = m.multiply(rows, weights)
    size, total = products.size, m.new(like.size, FP32)  # CUDA's autocast sums in fp32
    total = m.record(total, [products], lambda got: [got[0]._replace(size=size)])
    del products
    return m.cast(total, like.itemsize)


def _adapts_experts(m: Modules) -> bool:
    return m.recipe.method != "full" and m.targets is None


def _expert_weight(
    m: Modules, experts: int, inputs: int, outputs: int, rank: int
) -> Callable[[], Value]:
    """peft readies the adapters at once, and adds their product to the weight where it is used."""
    size = experts * inputs * outputs
    if not _adapts_experts(m):
        return lambda: m.parameter(size)
    a, b = (
        m.cast(m.parameter(experts * rank * n, adapter=True), m.itemsize) for n in (inputs, outputs)
    )
    # With several experts, each gradient is made and then scaled: first B's, and then A's.
    scaled = m.itemsize * max(a.size, b.size - a.size) if experts > 1 else 0
    return lambda: m.apply([a, b], size, saves=[a, b], temporaries=scaled)
