"""`architectures` says whether a model generates text, classifies it or embeds it."""

from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.model import Model, Role, Tensor, linear
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError, NotCoveredError
from roofproof.spec.questions import Config

_GENERATES = ("LMHeadModel", "ChatModel")
_QWEN_REWARDS = ("Qwen2ForRewardModel", "Qwen2ForProcessRewardModel")


def names_another_head(config: Config) -> bool:
    """Whether `architectures` names a classifier or an embedding model."""
    listed = config.get("architectures")
    name = str(listed[0]) if listed and isinstance(listed, list) else ""
    return name.endswith(("Classification", "Model")) and not name.endswith(_GENERATES)


def with_its_head(model: Model, config: Config) -> Model:
    listed = config.get("architectures") or ["ForCausalLM"]
    if not isinstance(listed, list) or not isinstance(name := listed[0], str):
        raise BadInputError(f"architectures must be a list of names, not {show(listed)}")
    if not names_another_head(config):
        return model
    labels = Fields(config, {}).optional_size("num_labels")
    labels = labels or len(as_object("id2label", config.get("id2label") or {})) or 2
    width, more = model.after[-1].shape[1], list[Tensor]()
    if name in _QWEN_REWARDS:
        labels = 1 + _QWEN_REWARDS.index(name)
        more = [*linear("score", width, width, True, Role.OTHER), Tensor("score", (labels,))]
    elif name.endswith("ForTokenClassification"):
        more = [Tensor("score", (labels,))]
    elif "For" not in name:
        labels = 0
    elif not name.endswith("ForSequenceClassification"):
        raise NotCoveredError(f"the head of the architecture {show(name)} is not covered")
    outputs = "1 output" if labels == 1 else f"{labels:,} outputs"
    kind = f"a classifier with {outputs}" if labels else "no head"
    body = [tensor for tensor in model.after if tensor.name != "lm_head"]
    return model._replace(
        after=(*body, *more, Tensor("score", (labels, width), Role.HEAD)),
        assumptions=(*model.assumptions, f"{name} has {kind}, and no vocabulary logits."),
        tied_by_default=False,
    )
