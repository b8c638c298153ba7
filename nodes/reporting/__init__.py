"""What runs did: the store of records, the report, and comparisons."""
