"""Prints the recipe of a real SFTTrainer whose user sets nothing: real_sft_trainer.py FOLDER

It runs in a process of its own, because TRL and accelerate change global state.
"""

import json
import os
import sys

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

VOCABULARY = 24


def trainer_in(folder):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=VOCABULARY)
    LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({"end": 0}, unk_token="end"))
    return SFTTrainer(
        folder,
        SFTConfig(folder, use_cpu=True, report_to="none", max_steps=1, save_strategy="no"),
        train_dataset=Dataset.from_dict({"input_ids": [[1] * 5000] * 64}),
        processing_class=PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end"),
        peft_config=LoraConfig(target_modules="all-linear"),
    )


def recipe_in_one_step(trainer):
    """From what the step does, and not from what its arguments are called."""
    model, seen, layer_calls = trainer.model.get_base_model(), {"fused_ce": True}, []

    def on_the_embedding(_, inputs):
        seen["batch"], seen["seq_len"] = inputs[0].shape

    def on_the_mlp(module, _):
        in_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        layer_calls.append((module.up_proj.weight.dtype, in_bf16))

    model.get_input_embeddings().register_forward_pre_hook(on_the_embedding)
    model.model.layers[0].mlp.register_forward_pre_hook(on_the_mlp)
    model.lm_head.register_forward_hook(lambda *_: seen.update(fused_ce=False))
    trainer.train()
    optimizer = trainer.optimizer.optimizer
    precisions = {(torch.float32, torch.bfloat16): "mixed", (torch.bfloat16,) * 2: "bf16"}
    is_fused_adamw = type(optimizer) is torch.optim.AdamW and optimizer.defaults["fused"]
    return seen | {
        "precision": precisions.get(layer_calls[0]),
        "checkpointing": len(layer_calls) == 2,
        "optimizer": "adamw" if is_fused_adamw else str(trainer.args.optim),
        "eager_attention": model.config._attn_implementation == "eager",
        "grad_accum_buffer": trainer.args.gradient_accumulation_steps > 1,
    }


if __name__ == "__main__":
    print(json.dumps(recipe_in_one_step(trainer_in(sys.argv[1]))))
