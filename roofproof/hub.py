"""The Hugging Face hub. Its client brings the user's token, cache and offline mode."""

import contextlib
from collections.abc import Iterator

from huggingface_hub import constants, errors, get_safetensors_metadata, hf_hub_download, logging

from roofproof.spec.errors import BadInputError


def download_config(model: str) -> str:
    """Fetches config.json alone, so no remote code can run. Returns its path in the cache."""
    repository, _, revision = model.partition("@")
    with _explained(model):
        return hf_hub_download(repository, "config.json", revision=revision or None)


def tensor_bytes(model: str) -> int | None:
    """From the safetensors headers alone. None if there are none, or in offline mode."""
    repository, _, revision = model.partition("@")
    if constants.HF_HUB_OFFLINE:
        return None
    with _explained(model):
        try:
            files = get_safetensors_metadata(repository, revision=revision or None).files_metadata
        except errors.NotASafetensorsRepoError:
            return None
    spans = (tensor.data_offsets for file in files.values() for tensor in file.tensors.values())
    return sum(end - start for start, end in spans)


@contextlib.contextmanager
def _explained(model: str) -> Iterator[None]:
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it reports each retry, and one message is enough
    try:
        yield
    except Exception as error:
        raise BadInputError(f"{model} {_what_went_wrong(error)}") from error
    finally:
        logging.set_verbosity(verbosity)


def _what_went_wrong(error: BaseException) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "is gated: accept its licence on the hub, then set HF_TOKEN or run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return "names a revision that the repository does not have"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "is not on the hub, and is no local path; if it is private, set HF_TOKEN"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return "has no config.json"
    if constants.HF_HUB_OFFLINE:
        return "is not in the local cache, and HF_HUB_OFFLINE is set"
    cause = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
    if isinstance(cause, errors.HfHubHTTPError):
        return f"could not be fetched: the hub answered with status {cause.response.status_code}"
    return "could not be fetched: the hub is unreachable; give the path of a config.json instead"
