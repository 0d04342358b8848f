"""Errors that are the caller's to fix. Anything else that roofproof raises is its own bug."""


class BadInputError(ValueError):
    """An argument, an option or a file is not valid. Commands print it and exit with status 2."""


class NotCoveredError(BadInputError, NotImplementedError):
    """The input is valid, but this calculator does not model it."""


class NoReaderError(NotCoveredError):
    """No reader of ours covers this structure, so only transformers can say what it is."""


class SplitError(BadInputError):
    """The model cannot be split over that many ranks."""
