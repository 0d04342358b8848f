"""How a law is declared, and how it is run against a subject."""
