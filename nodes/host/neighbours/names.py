"""The names that other caches go by, in a model's patches and in a prompt's nodes."""

STOCK_CACHES = {"easycache": "EasyCache", "lazycache": "LazyCache"}  # by their wrappers' key, their nodes


def other_packs_caches(gap: str) -> str:
    """A pattern, in which `gap` matches what may stand between two words."""
    return f"(?:tea|mag|fb|first{gap}block|deep|sea|step|db){gap}cache|cache{gap}dit|spectrum|taylor{gap}seer"
