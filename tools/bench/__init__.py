"""The benchmark. Import it only after `inprocess.start()`."""
