"""Where pytest runs the laws that `--roofproof-extra-laws` names."""


def test_extra_law(trial):
    trial(None)
