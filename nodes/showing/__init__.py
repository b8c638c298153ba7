"""Text and pictures that tell an artist what a cache did. Nothing here imports ComfyUI."""
