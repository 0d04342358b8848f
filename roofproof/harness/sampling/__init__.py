"""Draws examples with Hypothesis, so that a short run meets every case.

Hypothesis builds a value from a sequence of small choices, and shrinks a failure by making those
choices simpler. Where the choices come from is up to a *backend*. The default one picks at random,
so 61 examples would meet only about 22 of 61 model families. Ours is *stratified*: it takes the
cases of each choice in turn, and the seed picks only the value within a case. The strategies are
the same under either backend, so `map`, `filter`, a plain `@given` and shrinking all work.

    cases.py       how a strategy names its cases: `choose`, `by_cases`, `cases` and `ranked`
    configs.py     the strategy of model configs, which goes through the families
    arguments.py   the strategy of all of a law's arguments
    plan.py        how many examples a run draws
    schedule.py    which family and which config of it come next
    sampler.py     which case comes next
    progress.py    when a run has had enough
    backend.py     the Hypothesis backend, and the one call to `@given`
"""
