"""When a pass may begin by reading its local files in huge pages, ahead of the blocks that it needs first."""

from chunkstore.loading.plan import Plan
from chunkstore.storage.mapping import WideReads

_SECONDS = 1.0
_MOST_BYTES = 2 << 30  # about what a fast disk reads in that time
_LEAST_BYTES = 16 << 20
_LEAST_SHARE = 0.75


def wide_reads_for(plan: Plan, workers: int) -> WideReads:
    """They are allowed for a moment, and only if this one reader is about to need most of a modest dataset."""
    tables = plan.source.tables()
    is_alone = plan.world_size == workers == 1 and not plan.place.position
    if not is_alone or any(table.catalog.is_foreign or table.folder.storage.remote for table in tables):
        return WideReads(0)
    stored = sum(len(table) * table.row_bytes for table in tables)
    needed = len(plan.source) * plan.source.row_bytes
    return WideReads(_SECONDS if _LEAST_BYTES <= stored <= _MOST_BYTES and needed >= _LEAST_SHARE * stored else 0)
