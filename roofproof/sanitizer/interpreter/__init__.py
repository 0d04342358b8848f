"""The patches to Triton's interpreter. Every module here imports Triton."""
