"""Runs laws on subjects. `check`, the pytest plug-in and `law_tests` are three fronts on it.

A run goes through these steps:

    options.py               CheckOptions: what the user asked for
    running/trials.py        pairs each law with each subject and model, as *trials*
    workers/pool.py          runs the trials in worker processes, and survives a crash or a hang
    running/law_run.py       tries one law's stored, pinned and generated examples
    sampling/                has Hypothesis draw the generated ones, and shrink a failure
    running/examples.py      judges one example, and says who is to blame if it goes wrong
    running/verdict.py       the verdict on one trial: an Outcome
    running/gate.py          the verdict on the whole run: a Gate
    reporting/report.py      that verdict as a report
"""
