"""What the sanitizer looks for as a kernel runs."""
