"""A model as an inventory of tensors. Every figure is a sum over it."""

from roofproof.impl.model.decoder import Layer, Model
from roofproof.impl.model.feed_forward import FUSED_GATE, Experts, FeedForward, Mlp
from roofproof.impl.model.mixers import Attention, LatentAttention, Mixer, Recurrent
from roofproof.impl.model.tensors import Cut, Role, Tensor, linear, norms, rounded_up

__all__ = [
    "FUSED_GATE",
    "Attention",
    "Cut",
    "Experts",
    "FeedForward",
    "LatentAttention",
    "Layer",
    "Mixer",
    "Mlp",
    "Model",
    "Recurrent",
    "Role",
    "Tensor",
    "linear",
    "norms",
    "rounded_up",
]
