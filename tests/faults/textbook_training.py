"""Sound calculators in closed form, written apart from `impl`. Each covers only a few steps."""

from roofproof.spec.cards import find_card
from tests.faults.textbook import Llama, Textbook


def answer(passing, total):
    return {"bytes": {"activations": passing, "logits": 0, "overhead": 0, "total": total}}


def only(condition):
    if not condition:
        raise NotImplementedError("it has no closed form for that")


class Master:
    """Llama under FSDP2's bf16 policy, with so many tokens that the loss is the peak."""

    def training_memory(
        self, config, *, method, batch, seq_len, checkpointing=True, precision="bf16", gpus=1,
        sharding="ddp",
    ):  # fmt: skip
        model, tokens = Llama(config), batch * seq_len
        only((method, precision, sharding) == ("full", "master", "fsdp") and gpus > 1)
        only(not checkpointing and model.layers == 1)
        layer = 16 * model.hidden + 4 * (model.queries + model.keys) + 8 * model.mlp
        saved = tokens * (layer + 8 * model.hidden)
        parameters = model.body + model.tables
        held = 12 * parameters // gpus + 2 * parameters
        return answer(saved, held + saved + 12 * tokens * config["vocab_size"])


class Phi:
    """Full fine-tuning that peaks in the loss, with LayerNorm and GELU's cube in fp32."""

    def training_memory(self, config, *, method, batch, seq_len, checkpointing=True):
        only(config["model_type"] == "phi" and not config.get("qk_layernorm"))
        only(method == "full" and not checkpointing and "vocab_size" in config)
        model, tokens = Llama(config | {"model_type": "llama"}), batch * seq_len
        parameters = model.matrices - model.layers * model.hidden * model.mlp + model.tables
        layer = 12 * model.hidden + 6 * model.queries + 4 * model.keys + 16 * model.mlp
        saved = tokens * (model.layers * layer + 6 * model.hidden)
        return answer(saved, 6 * parameters + saved + 12 * tokens * config["vocab_size"])


class Zero2:
    """The ZeRO paper's state, and activations by a rule of thumb."""

    def training_memory(self, config, *, method, batch, seq_len, gpus, sharding, gpu=None):
        only((method, sharding) == ("full", "zero2"))
        model, parameters = Llama(config), Textbook().parameters(config)
        state = 2 * parameters + 14 * parameters // gpus
        per_token = 2 * model.hidden * (model.layers + 17) + 4 * model.head // model.hidden
        found = answer(batch * seq_len * per_token, state + batch * seq_len * per_token)
        if gpu:
            tokens = max(0, (find_card(gpu).nominal_bytes - state) // per_token)
            found |= {"max_batch": tokens // seq_len, "max_seq_len": tokens // batch}
            found["fits"] = batch * seq_len <= tokens
        return found | {"deepspeed_bytes": found["bytes"]["total"]}


class Mixtral(Textbook):
    """Its decode step reads one token's experts, and no router."""

    def pass_times(self, config, *, gpu, prompt, batch=1):
        if config["model_type"] != "mixtral":
            times, more = super().pass_times(config, gpu=gpu, prompt=prompt, batch=batch), 0
        else:
            total = config.get("num_local_experts") or config.get("num_experts", 8)
            picks, width = config.get("num_experts_per_tok", 2), config.get("intermediate_size")
            only(width)
            dense = config | {"model_type": "llama", "intermediate_size": picks * width}
            times = super().pass_times(dense, gpu=gpu, prompt=prompt, batch=batch)
            touched = total * (1 - (1 - picks / total) ** batch)
            more = 6 * Llama(dense).layers * Llama(dense).hidden * width * (touched - picks)
        decode = times["decode"]
        reading = (decode["bytes"] + more) / find_card(gpu).bandwidth
        decode["expected_seconds"] = max(decode["seconds"], reading)
        return times
