"""The `@law` decorator, and how declared laws are found."""
