"""Any operator as a subject: a function, a builder of its inputs, and perhaps a reference.

nesting.py    the tensors among its arguments
calls.py      one call, forward and backward
building.py   the inputs: seeded, scaled, copied, padded or poisoned
subject.py    the operator as a law calls it
judging.py    its results against the reference's
watching.py   a call under the sanitizer, at any size
contract.py   the contract class: shapes, and what `cost` and `bench` ask
"""
