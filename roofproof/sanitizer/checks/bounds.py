"""Holds each access to the tensor that its pointer came from."""

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.findings import Finding, FindingKind
from roofproof.sanitizer.watcher import Addresses


class WildAccesses(Check):
    """Finds an access outside the tensor's allocation. It costs a sound kernel nothing."""

    needs_every_access = False

    def on_access(self, traced: TracedAccess) -> None:
        if traced.wild.size and not traced.access.wrapped_at:  # which is the cause, and is named
            kind: FindingKind = "wild write" if traced.access.writes else "wild read"
            self.report(_out_of_bounds(kind, traced, traced.wild))

    def first(self, kind: FindingKind) -> Finding | None:
        return next((finding for finding in self.findings if finding.kind == kind), None)


class AccessesOutsideViews(Check):
    """Finds an access that stays in the allocation, but is to no element of the tensor."""

    def on_access(self, traced: TracedAccess) -> None:
        argument, addresses, size = traced.argument, traced.addresses, traced.access.size
        if argument is None:
            return
        held = argument.holds(addresses)
        if size > argument.element_size:  # the pointer was cast to a wider type
            held &= argument.holds(addresses + (size - 1))
        if not held.all():
            self.report(_out_of_bounds("outside the view", traced, addresses[~held]))


def _out_of_bounds(kind: FindingKind, traced: TracedAccess, strays: Addresses) -> Finding:
    argument, address = traced.argument, int(strays[0])
    if argument is None:
        return traced.finding(kind, f"{traced.action()} a pointer that is in no tensor")
    shape = list(argument.tensor.shape)
    message = f"{traced.action()} {argument.describe(address)}, outside its shape {shape}"
    if argument.has_gaps:
        message += f" with strides {list(argument.tensor.stride())}"
    for other in traced.launch.arguments:
        if other is not argument and other.holds(strays[:1]).all():
            message += f", and inside `{other.name}`"
            break
    return traced.finding(kind, message, address)
