"""The way into a network's blocks, which only `method=paper` takes."""
