"""`explore`: claims about a calculator, and the search for where they are false."""
