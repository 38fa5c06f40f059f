"""Finds `node_silent` alerts whose samples arrived later: the node was only cut off or delayed."""

VIEWS = ("alerts", "_coverage")
# Only hourly rows never expire, and they show how much of an hour is missing but not which part. So an alert
# counts as backfilled only if the gaps in the hours around it add up to less than half of its duration.
ALERT_IDS = """(
    SELECT id FROM (
        SELECT id, node, started_at, resolved_at,
            unnest(range(epoch(started_at)::BIGINT // 3600, epoch(resolved_at)::BIGINT // 3600 + 1)) AS hour
        FROM alerts WHERE rule = 'node_silent' AND resolved_at NOTNULL
    ) AS silence JOIN _coverage ON silence.node = _coverage.node AND hour = epoch_us(ts) // 3_600_000_000
    GROUP BY id, started_at, resolved_at
    HAVING greatest(epoch(max(ts__max)) + max(tick_ms__last) / 1e3, epoch(resolved_at))
        - least(epoch(min(ts__min)), epoch(started_at)) - sum(samples__sum * tick_ms__last / 1e3)
        < (epoch(resolved_at) - epoch(started_at)) / 2
)"""
"""SQL for the ids of such alerts."""
