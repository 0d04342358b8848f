"""What compressed-tensors writes. That library is needed only to record and to test."""

from typing import Any

from roofproof.properties.oracles.asking import oracle
from roofproof.properties.oracles.models import build
from roofproof.spec.questions import Config


@oracle
def compressed_model(config: Config, scheme: str, ignore: list[str]) -> tuple[Any, Any]:
    """The model in one of the library's preset schemes, and its QuantizationConfig."""
    from compressed_tensors import quantization as library
    from compressed_tensors.compressors import compress_module

    model = build(config).to_empty(device="cpu")
    groups = {"group_0": library.preset_name_to_scheme(scheme, ["Linear"])}
    described = library.QuantizationConfig(config_groups=groups, ignore=ignore)
    library.apply_quantization_config(model, described)
    for parameter in model.parameters():
        parameter.data.fill_(1)
    for module in model.modules():
        compress_module(module)
    return model, described
