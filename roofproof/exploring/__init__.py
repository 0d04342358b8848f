"""`explore`: searches for where a claim about a calculator is false, or a figure is largest.

A user wants the exact boundary ("it fits at 3,136 tokens, and not at 3,137") or an exact extreme.
Hypothesis promises neither, so this package has a search of its own. It treats an input as a point
with one index per variable and config key. It samples points, and then moves the most interesting
one along one axis at a time. The modules, in reading order:

    query        what the user asked, and the cases into which that divides
    fields       the config fields that a claim may name
    generating   builds a config from a sequence of named choices
    space        a case's inputs as points, and which of them to sample
    asking       gives a claim's names their values, by calling the calculators
    conclusion   what a search found, and whether that is enough to say that the claim holds
    evaluating   evaluates the claim once per point, and counts what was covered
    bisection    moves a point down an axis to a boundary, and shrinks a counterexample
    searching    the entry point, and the searches for a counterexample and for an extreme
    validation   refuses a mistaken query before the search
    worst        the search for `--worst`
    mapping      the search for the map of `--html`
    notes        the caveats that are printed with an answer
    workers      runs each case in a worker process, so that a crash costs only that case
"""
