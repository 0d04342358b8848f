"""The report of a run, and its text, Markdown, JSON and JUnit forms."""
