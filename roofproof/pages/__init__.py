"""`--html`: pages that open offline. Python computes every figure; a page only shows them."""
