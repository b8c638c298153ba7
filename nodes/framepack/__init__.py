"""FramePack as a ComfyUI model: network, checkpoint, sections, solver and decoding."""
