"""Laws of the fused step, which also judge a paged kernel within that step."""
