"""config.json -> Model. Exact, or refused by name."""

from roofproof.impl.families import dense  # noqa: F401 - importing registers the families
from roofproof.impl.families.reading import FAMILIES
from roofproof.impl.fields import Fields, as_object
from roofproof.impl.model import Model
from roofproof.spec.arguments import show
from roofproof.spec.calculator import Config, NotCoveredError


def read_model(config: Config) -> Model:
    model_type = as_object("config", config).get("model_type")
    if not isinstance(model_type, str):
        raise ValueError('the config must name its model_type, such as "llama"')
    if model_type not in FAMILIES:
        raise NotCoveredError(
            f"model_type {show(model_type)} is not covered; exact accounting reads "
            f"{', '.join(FAMILIES)}"
        )
    reader, defaults = FAMILIES[model_type]
    return reader(Fields(config, defaults))
