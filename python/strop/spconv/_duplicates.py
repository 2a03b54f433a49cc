"""Whether a tensor may have several rows at one coordinate."""

from .._core import Error

_allowed = False


def allow_duplicates(allowed: bool = True) -> None:
    """Treats repeated coordinates as spconv's CPU build does, which finds only the first of each as a neighbour."""
    global _allowed
    _allowed = allowed


def refuse(count: int) -> None:
    if count > 0 and not _allowed:
        raise Error(
            f"{count} rows of indices are duplicates, whose features would be lost. Merge them with "
            "functional.sparse_add(x), or call strop.spconv.allow_duplicates() to get spconv's results"
        )
