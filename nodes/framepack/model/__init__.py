"""FramePack's network, and how it is loaded."""
