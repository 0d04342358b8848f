"""Fixed examples, and the laws that check them.

`course/`, `published/`, `recorded/` and `attention/` are outside truth, with a source on each row.
`conventions/` pins roofproof's own choices: it catches a change, but proves nothing right.
"""
