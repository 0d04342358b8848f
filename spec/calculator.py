"""The contract's types and errors, for those who write a calculator. See `questions.py`."""

from roofproof.spec.errors import BadInputError, NotCoveredError, SplitError
from roofproof.spec.questions import (
    METHODS,
    SEQUENCE_TERMS,
    SERVING_PARTS,
    STATE_BUCKETS,
    TRAINING_BUCKETS,
    Bound,
    Calculator,
    Config,
    Pass,
    PassTimes,
    ServingMemory,
    Targets,
    TrainingMemory,
)

__all__ = [
    "METHODS",
    "SEQUENCE_TERMS",
    "SERVING_PARTS",
    "STATE_BUCKETS",
    "TRAINING_BUCKETS",
    "BadInputError",
    "Bound",
    "Calculator",
    "Config",
    "NotCoveredError",
    "Pass",
    "PassTimes",
    "ServingMemory",
    "SplitError",
    "Targets",
    "TrainingMemory",
]
