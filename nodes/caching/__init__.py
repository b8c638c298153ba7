"""The mathematics of both caches, in plain torch. Nothing here imports ComfyUI."""
