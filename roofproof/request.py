"""From a user's options to a request. `check`, `law_tests` and the plug-in all start here."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from roofproof.configs import load_configs
from roofproof.harness.declaring.law import Law, laws_in, users_laws
from roofproof.harness.declaring.needs import KIND_NAMES
from roofproof.harness.known.entries import KnownFailures, read_known_failures
from roofproof.harness.known.scopes import Facts
from roofproof.harness.running.plan import GivenModel, Request, SubjectRef
from roofproof.harness.settings import PROFILES, Settings, checked_timeout
from roofproof.impl.families.heads import names_another_head
from roofproof.properties.oracles.vllm import HOW_TO_SET_UP, is_set_up
from roofproof.properties.strategies import derived
from roofproof.properties.strategies.configs import EVERY_FAMILY
from roofproof.sanitizer.devices import choose_device
from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError
from roofproof.subjects import COURSE, EXACT, TRITON, own_known_failures, subject_ref

LAW_PACKAGES = ("roofproof.properties", "roofproof.golden")
FAILURES_FOLDER = str(Path(".roofproof", "failures"))
BUILT_IN_PARTS = "roofproof"  # the subject of the laws that take none
ALL_FAMILIES = "all"


@functools.cache
def all_laws() -> dict[str, Law]:
    return laws_in(*LAW_PACKAGES)


def read_request(
    *,
    calculator: Any = None,
    kernel: Any = None,
    paged_kernel: Any = None,
    attention: Any = None,
    laws: Iterable[str] = (),
    extra_laws: Iterable[str] = (),
    models: Iterable[str] = (),
    families: Iterable[str] = (),
    known_failures: str | None = None,
    write_known: str | None = None,
    strict: bool = False,
    tolerance: float = 0.0,
    profile: str = "quick",
    seed: int = 0,
    any_shape: bool = False,
    tight: bool = False,
    vllm: bool = False,
    device: str | None = None,
    timeout: float | None = None,
    failures_folder: str | None = FAILURES_FOLDER,
) -> Request:
    """With no subject named, it is everything built in. `models` alone check the exact one."""
    if vllm and not is_set_up():
        raise BadInputError(f"--vllm needs vLLM, which is not set up: {HOW_TO_SET_UP}")
    named_families = [name.strip() for each in families for name in each.split(",")]
    model_types = _model_types(named_families)
    given, warnings = _given_models(models, model_types)
    settings = Settings(
        profile=choice("profile", profile, PROFILES),
        seed=seed,
        tolerance=tolerance,
        any_shape=any_shape,
        tight=tight,
        vllm=vllm,
        device=choose_device(device),
        timeout=checked_timeout(timeout),
        failures_folder=failures_folder,
        families=model_types,
        write_known=write_known is not None,
    )
    every_law = _with_extra_laws(extra_laws)
    wanted = {choice("law", name.removeprefix("test_"), every_law): None for name in laws}
    known: KnownFailures = {}
    if file := earlier_known_failures(known_failures, write_known):
        if not os.path.lexists(file):
            raise BadInputError(f"cannot read {file}: it does not exist; --write-known creates one")
        keys = {key for model in given for key in Facts({"config": model.config}).keys}
        known = read_known_failures(
            file, every_law, None if {*model_types} - {*EVERY_FAMILY} else keys
        )
    if not write_known:
        warnings += (w for entries in known.values() for entry in entries for w in entry.warnings)

    def subject(kind: str, given: Any) -> SubjectRef:
        own = own_known_failures(given)
        excused = {
            **(read_known_failures(own, every_law) if own and not write_known else {}),
            **known,
        }
        return dataclasses.replace(subject_ref(kind, given, settings), known_failures=excused)

    calculator = EXACT if given and calculator is None else calculator
    named = {"calculator": calculator, "kernel": kernel, "paged_kernel": paged_kernel}
    named["attention"] = attention
    subjects = [subject(kind, given) for kind, given in named.items() if given is not None] or [
        subject("calculator", EXACT),
        subject("calculator", COURSE),
        subject("kernel", TRITON),
        SubjectRef(None, BUILT_IN_PARTS, None, settings, known),
    ]
    for law in (every_law[name] for name in wanted):
        if not any(law.applies_to(each.kind) for each in subjects):
            about = " or ".join(KIND_NAMES[form.kind] for form in law.forms)
            raise BadInputError(
                f"the law {law.name} is about {about}, so it applies to no subject named"
            )
    return Request(
        subjects,
        [law for law in every_law.values() if law.name in wanted or not wanted],
        given,
        named_laws=[*wanted],
        named_families=() if ALL_FAMILIES in named_families else model_types,
        strict=strict,
        warnings=warnings,
    )


def earlier_known_failures(known_failures: str | None, write_known: str | None) -> str | None:
    """The file to read. One that is about to be rewritten is read too, so that nothing is lost."""
    if not (write_known and Path(write_known).is_file()):
        is_the_same = write_known and known_failures and _same(known_failures, write_known)
        return None if is_the_same else known_failures
    if known_failures and not _same(known_failures, write_known):
        raise BadInputError(
            f"--write-known would overwrite {write_known} with the entries of {known_failures}; "
            "name a new file, or the same one"
        )
    return write_known


def _same(file: str, other: str) -> bool:
    return Path(file).resolve() == Path(other).resolve()


def _model_types(names: Sequence[str]) -> tuple[str, ...]:
    if {*names} <= {*EVERY_FAMILY}:  # so transformers need not be imported
        return tuple(dict.fromkeys(names))
    every = dict.fromkeys([*EVERY_FAMILY, *derived.model_types()])
    chosen = [choice("family", name, [*every, ALL_FAMILIES]) for name in names]
    return tuple(every if ALL_FAMILIES in chosen else dict.fromkeys(chosen))


def _given_models(
    models: Iterable[str], types: Sequence[str]
) -> tuple[list[GivenModel], list[str]]:
    given, warnings = dict[str, GivenModel](), []
    for model in models:
        found = load_configs(model)
        for config in filter(names_another_head, found.values()):
            del config["architectures"]  # the oracles build a causal language model
        strays = [name for name, config in found.items() if not _is_a_model(config)]
        if len(strays) == len(found):
            raise BadInputError(f"{model} is no model's config: it has no model_type")
        warnings += [f"{name} has no model_type, so it was left out." for name in strays]
        given |= {name: GivenModel(name, found[name]) for name in found if name not in strays}
    kept = [each for each in given.values() if not types or each.config["model_type"] in types]
    if given and not kept:
        raise BadInputError("none of the models given is of the families given")
    return kept, warnings


def _is_a_model(config: dict[str, Any]) -> bool:
    return isinstance(config.get("model_type"), str)


def _with_extra_laws(references: Iterable[str]) -> dict[str, Law]:
    laws = dict(all_laws())
    for reference in references:
        for law in users_laws(reference, Path.cwd()):
            if laws.setdefault(law.name, law).check is not law.check:
                raise BadInputError(f"{reference}: another law is already named {law.name}")
    return laws
