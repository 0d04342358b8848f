"""What real vLLM answered on a pretended GPU. `make vllm` records it again."""
