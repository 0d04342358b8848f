"""Answers a query, case by case."""

from roofproof.exploring.asking import Calculators
from roofproof.exploring.extremes import extreme
from roofproof.exploring.finding import Finding
from roofproof.exploring.query import Case, Query
from roofproof.exploring.refuting import refute
from roofproof.exploring.trials import Trials
from roofproof.exploring.verdict import Result, Verdict
from roofproof.exploring.vetting import vet
from roofproof.exploring.workers import Workers


def search(query: Query, workers: Workers) -> Verdict:
    workers.each(vet, [(query,)])  # a crash there is left for the search to find
    findings = workers.each(search_one, [(query, case) for case in query.cases], "cases")
    return Verdict(query, [*map(Result, query.cases, findings)])


def search_one(calculators: Calculators, query: Query, case: Case) -> Finding:
    trials = Trials(query, case, calculators)
    if query.worst:
        from roofproof.exploring.worst import worst  # the laws import torch

        return worst(trials)
    return extreme(trials) if query.objective else refute(trials)
