"""From a user's options to a request. `check`, `law_tests` and the plug-in all start here."""

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from roofproof.configs import load_configs
from roofproof.contracts.shapes import GivenShape
from roofproof.harness.declaring.law import Law, laws_in, users_laws
from roofproof.harness.known.accepted_gaps import Gap, read_accepted_gaps
from roofproof.harness.known.entries import KnownFailures, read_known_failures
from roofproof.harness.known.scopes import Facts
from roofproof.harness.options import CheckOptions
from roofproof.harness.running.trials import (
    Expectations,
    GivenModel,
    Request,
    SubjectRef,
    plan_trials,
)
from roofproof.harness.settings import Settings
from roofproof.impl.families.heads import names_another_head
from roofproof.model_shapes import shapes_of
from roofproof.properties.oracles.vllm import HOW_TO_SET_UP, is_set_up
from roofproof.properties.strategies import derived
from roofproof.properties.strategies.configs import EVERY_FAMILY
from roofproof.sanitizer.devices import choose_device
from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KERNEL_KINDS, KINDS, noun_for
from roofproof.spec.known_tables import is_a_placeholder
from roofproof.subjects import COURSE, EXACT, TRITON, own_known_failures, subject_ref

LAW_PACKAGES = ("roofproof.properties", "roofproof.golden")
FAILURES_FOLDER = str(Path(".roofproof", "failures"))
BUILT_IN_PARTS = "roofproof"  # the subject of the laws that take none
ALL_FAMILIES = "all"


@functools.cache
def all_laws() -> dict[str, Law]:
    return laws_in(*LAW_PACKAGES)


def read_request(options: CheckOptions, failures_folder: str | None = FAILURES_FOLDER) -> Request:
    """With no subject named, it is everything built in. Models alone check the exact calculator."""
    if options.vllm and not is_set_up():
        raise BadInputError(f"--vllm needs vLLM, which is not set up: {HOW_TO_SET_UP}")
    family_names = [name.strip() for each in options.families for name in each.split(",")]
    families = _model_types(family_names)
    models, warnings = _given_models(options.models, families)
    every_law = _with_extra_laws(options.extra_laws)
    named_laws = list(dict.fromkeys(choice("law", name, every_law) for name in options.laws))
    shapes, unread = _given_shapes(options, models)
    laws = [law for law in every_law.values() if _is_chosen(law, named_laws, shapes)]

    known = _known_failures(options, every_law, models, families)
    file = options.known_failures_to_read()
    accepted_gaps = read_accepted_gaps(file) if file else []
    if not options.write_known:
        warnings += [
            f"{file}: the gap of {each.name} still has a placeholder for its reason."
            for each in accepted_gaps
            if is_a_placeholder(each.reason)
        ]
        for entries in known.values():
            warnings += [warning for entry in entries for warning in entry.warnings]

    settings = _settings(options, families, shapes, failures_folder)
    subjects = _subjects(options, settings, known, every_law)
    if not any(each.kind == "calculator" for each in subjects):
        models = []  # they are the kernel's shapes now
    for name in named_laws:
        _require_a_subject_for(every_law[name], subjects)

    trials = plan_trials(subjects, laws, models, named_laws)
    trials_per_law = Counter(trial.law.name for trial in trials)
    expectations = Expectations(
        named_laws=named_laws,
        named_families=() if ALL_FAMILIES in family_names else families,
        named_models=[model.name for model in models],
        families=families or EVERY_FAMILY,
        calculators=[each.name for each in subjects if each.kind == "calculator"],
        kernels=[each.name for each in subjects if each.kind in KERNEL_KINDS],
        gaps_in_the_input=[
            Gap(name, f"it gives {each.name} no shape: {why}", "leave it out", each.name)
            for name, why in unread.items()
            for each in subjects
            if each.kind == "attention"
        ],
        accepted_gaps=accepted_gaps,
        accepts_every_gap=options.write_known is not None,
        strict=options.strict,
        tolerance=options.tolerance,
        warnings=warnings,
        trials_per_law={law.name: trials_per_law[law.name] for law in laws},
        excused_by={law.name: law.repeats or law.name for law in every_law.values()},
    )
    return Request(subjects, trials, expectations)


def _is_chosen(law: Law, named: Sequence[str], shapes: Sequence[GivenShape]) -> bool:
    """A law that is named brings the one that repeats it on the user's shapes."""
    if shapes and "shapes" in law.needs and law.repeats in named:
        return True
    return not named or law.name in named


def _settings(
    options: CheckOptions,
    families: tuple[str, ...],
    shapes: tuple[GivenShape, ...],
    failures_folder: str | None,
) -> Settings:
    names = {field.name for field in dataclasses.fields(Settings)}
    values = {name: value for name, value in options.as_keywords().items() if name in names}
    # Looking for a GPU would start CUDA in the user's own pytest process, for nothing.
    has_only_a_calculator = options.subjects.keys() == {"calculator"}
    values["device"] = choose_device(options.device or ("cpu" if has_only_a_calculator else None))
    values["families"], values["shapes"] = families, shapes
    values["write_known"] = options.write_known is not None
    return Settings(**values, failures_folder=failures_folder)


def _given_shapes(
    options: CheckOptions, models: Sequence[GivenModel]
) -> tuple[tuple[GivenShape, ...], dict[str, str]]:
    """Those of the file and of the models, and the reason for each model that gives none."""
    shapes, unread = [], {}
    if options.shapes:
        kinds = [kind for kind in ("attention", "op") if kind in options.subjects]
        if len(kinds) != 1:
            raise BadInputError("--shapes is for one kernel, given with --attention or --op")
        listed = KINDS[kinds[0]].contract_class().read_shapes(options.shapes)
        shapes += [GivenShape(None, shape) for shape in listed]
    for model in models if "attention" in options.subjects else ():
        try:
            shapes += shapes_of(model)
        except BadInputError as error:
            unread[model.name] = str(error)
    return tuple(shapes), unread


def _subjects(
    options: CheckOptions, settings: Settings, known: KnownFailures, laws: Mapping[str, Law]
) -> list[SubjectRef]:
    def subject(kind: str, given: Any) -> SubjectRef:
        own_file = None if options.write_known else own_known_failures(given)
        own = read_known_failures(own_file, laws) if own_file else {}
        ref = subject_ref(kind, given, settings)
        return dataclasses.replace(ref, known_failures={**own, **known})

    named = dict(options.subjects)
    if options.models and "attention" not in named:
        named = {"calculator": EXACT, **named}
    if named:
        return [subject(kind, given) for kind, given in named.items()]
    return [
        subject("calculator", EXACT),
        subject("calculator", COURSE),
        subject("kernel", TRITON),
        SubjectRef(None, BUILT_IN_PARTS, None, settings, known),
    ]


def _require_a_subject_for(law: Law, subjects: Sequence[SubjectRef]) -> None:
    if not any(law.applies_to(each.kind) for each in subjects):
        about = " or ".join(noun_for(form.kind) for form in law.forms)
        raise BadInputError(
            f"the law {law.name} is about {about}, so it applies to no subject named"
        )


def _known_failures(
    options: CheckOptions,
    laws: Mapping[str, Law],
    models: Sequence[GivenModel],
    families: Sequence[str],
) -> KnownFailures:
    file = options.known_failures_to_read()
    if not file:
        return {}
    if not os.path.lexists(file):
        raise BadInputError(f"cannot read {file}: it does not exist; --write-known creates one")
    # A derived family's configs may have any key, and an operator's sizes any name.
    if not set(families) <= set(EVERY_FAMILY) or "op" in options.subjects:
        return read_known_failures(file, laws, None)
    keys = {key for model in models for key in Facts({"config": model.config}).keys}
    return read_known_failures(file, laws, keys)


def _model_types(names: Sequence[str]) -> tuple[str, ...]:
    if set(names) <= set(EVERY_FAMILY):  # so transformers need not be imported
        return tuple(dict.fromkeys(names))
    every = dict.fromkeys([*EVERY_FAMILY, *derived.model_types()])
    chosen = [choice("family", name, [*every, ALL_FAMILIES]) for name in names]
    return tuple(every if ALL_FAMILIES in chosen else dict.fromkeys(chosen))


def _given_models(
    names: Iterable[str], families: Sequence[str]
) -> tuple[list[GivenModel], list[str]]:
    """The models, and a warning for each file among them that is none."""
    models: dict[str, GivenModel] = {}
    warnings = []
    for given in names:
        found = load_configs(given)
        if not any(map(_is_a_model, found.values())):
            raise BadInputError(f"{given} is no model's config: it has no model_type")
        for name, config in found.items():
            if not _is_a_model(config):
                warnings.append(f"{name} has no model_type, so it was left out.")
                continue
            if names_another_head(config):
                del config["architectures"]  # the oracles build a causal language model
            models[name] = GivenModel(name, config)
    kept = [
        model for model in models.values() if not families or model.config["model_type"] in families
    ]
    if models and not kept:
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
