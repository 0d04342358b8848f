"""The one way in which laws meet subjects. `check`, pytest and `explore` are fronts on it.

plan(request) -> trials      plan.py       which law meets which subject, on which model
Runner.run(trial)            isolation.py  in which process, and what if that process dies
run_law(...) -> Outcome      verdict.py    which examples are tried, and what the verdict is
Attack.holds(example)        attack.py     one example, and who is to blame if it goes wrong
explain_failure(outcome)     report.py     the outcome in words
"""
