from chunkstore.kernel.reference import check, gather_rows, gather_runs

__all__ = ["can_check", "check", "gather_rows", "gather_runs"]

def can_check() -> bool: ...
