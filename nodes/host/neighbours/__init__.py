"""All guessing about other packs: their caches, their switches, their step counters and their context windows."""
