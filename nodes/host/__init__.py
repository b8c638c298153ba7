"""Everything that knows how ComfyUI samples."""
