"""The one way in which laws meet subjects. `check`, pytest and `explore` are fronts on it.

plan(request) -> trials      plan.py       which law meets which subject, on which model
run_all(trials)              scheduling.py which worker runs which trial
Runner.run(trial)            isolation.py  in which process, and what if that process dies
LawRun.try_examples()        trying.py     which examples are tried, and in what order
Attack.holds(example)        attack.py     one example, and who is to blame if it goes wrong
run_law(...) -> Outcome      verdict.py    the verdict on one law
judge_run(...) -> Gate       gate.py       the verdict on the whole run
explain_run(gate)            report.py     that verdict in words
"""
