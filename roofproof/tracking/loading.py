"""From a reference to a kernel, to its contract and to the kernel itself."""

from typing import cast

from roofproof.contracts.kernel import KernelContract
from roofproof.harness.running.loading import load
from roofproof.harness.running.trials import SubjectRef
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KERNEL_KINDS


def contract_of(ref: SubjectRef) -> type[KernelContract]:
    """It does not import the kernel, so it is safe in any process."""
    contract: type[KernelContract] = KERNEL_KINDS[str(ref.kind)].contract_class()
    return contract


def load_kernel(ref: SubjectRef) -> KernelContract:
    kernel = load(ref)
    if kernel.unavailable:
        raise BadInputError(kernel.unavailable)
    return cast(KernelContract, kernel)
