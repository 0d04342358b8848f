"""`roofproof sanitize`, and `roofproof.testing.sanitize`: the sanitizer on other people's tests.

The command starts pytest or a script in another process. There, `pytest_plugin` or `script` runs it
in a session of the sanitizer, and `recorder` writes a record of each test. The command then reads
the records, and `verdict` judges them. It imports no torch itself, and outlives a crash.
"""
