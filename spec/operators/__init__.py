"""Any operator: what it declares, and how far it may be from its reference."""
