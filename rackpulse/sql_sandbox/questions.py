"""Example questions with their SQL, for a viewer to run and then adapt."""

from inspect import cleandoc
from textwrap import indent

from rackpulse.analysis.review.figures import GPU_JOULES_SQL, HAS_WAIT_SQL
from rackpulse.model.disks import FULL_PCT_SQL
from rackpulse.model.gpus.activity import IDLE_GPU_PCT

_INDENTED = {
    "Who left the most GPU hours unused this week?": """
        -- The last 7 days. Efficiency is a ratio of sums, over the hours whose use was measured.
        select "user", sum(unused_gpu_hours) as unused_gpu_hours,
            sum(reserved_gpu_hours) as reserved_gpu_hours,
            100 * sum(used_gpu_hours) / nullif(sum(measured_gpu_hours), 0) as efficiency_pct
        from job_efficiency_1h
        where ts > now() - interval 7 days and reserved_gpu_hours > 0
        group by all order by unused_gpu_hours desc""",
    "Which running jobs hold GPUs that they have not used?": f"""
        -- GPUs that were busy for under {IDLE_GPU_PCT}% of the job so far, after its first 10 minutes.
        select job_id, "user", count(*) as idle_gpus, gpus as reserved_gpus,
            elapsed_s / 3600 as elapsed_hours
        from jobs join job_gpus using (job_id, run)
        where state = 'RUNNING' and elapsed_s > 600 and util_pct < {IDLE_GPU_PCT}
        group by all order by idle_gpus desc, elapsed_hours desc""",
    "How many GPUs were reserved and busy, hour by hour?": """
        -- Busy GPUs are the sum of the GPUs' busy shares.
        select ts, sum(gpus) as installed_gpus, sum(reserved_gpus) as reserved_gpus,
            sum(busy_gpus) as busy_gpus
        from efficiency_1h
        where ts > now() - interval 7 days
        group by ts order by ts""",
    "How many GPU and core hours did each account take?": """
        -- Whole runs that ended in the last 30 days.
        select account, sum(gpus * elapsed_s) / 3600 as gpu_hours,
            sum(cores * elapsed_s) / 3600 as core_hours, count(distinct job_id) as jobs
        from jobs
        where ended_at > now() - interval 30 days
        group by all order by gpu_hours desc""",
    "How long do jobs wait in each partition?": f"""
        -- Runs that started in the last 7 days. Holds and dependencies count as waiting.
        -- The time of submission comes from the Slurm poller, or from an import of sacct.
        -- Pods are left out, because a pod does not show how long its job was queued.
        select "partition", median(wait_s) / 60 as median_minutes,
            quantile_cont(wait_s, 0.9) / 60 as p90_minutes, count(*) as runs
        from (select *, epoch(started_at) - epoch(submitted_at) as wait_s from jobs)
        where started_at > now() - interval 7 days and {HAS_WAIT_SQL}
        group by all order by median_minutes desc""",
    "Which jobs asked for far more memory than they needed?": """
        -- Completed in the last 7 days, with under a quarter of the limit used even on the fullest node.
        select job_id, "user", mem_limit_bytes / 2 ** 30 as reserved_gib,
            mem_peak_bytes / 2 ** 30 as peak_gib, elapsed_s / 3600 as elapsed_hours
        from jobs
        where state = 'COMPLETED' and ended_at > now() - interval 7 days and mem_efficiency_pct < 25
        order by (reserved_gib - peak_gib) * elapsed_hours desc limit 30""",
    "How busy is each node of the largest running job?": """
        -- To see another job, put its id in the place of the inner query: job_id = '1234'.
        select ts, node, job_id, sum(util_pct * samples) / sum(samples) as gpu_util_pct
        from gpu_1m
        where ts > now() - interval 3 hours and util_pct is not null
            and job_id = (select arg_max(job_id, gpus) from jobs where state = 'RUNNING')
        group by all order by ts, node""",
    "How much energy did the GPUs use each day?": f"""
        -- Two weeks, of which today is not over yet. An hour counts for the day on which it starts.
        -- For a GPU without an energy counter, it is worked out from the power.
        select ts::date as day, sum({GPU_JOULES_SQL}) / 3.6e6 as energy_kwh
        from gpu_1h
        where ts >= current_date - interval 13 days
        group by day order by day""",
    "Which GPUs run hotter than the others in their node?": """
        -- The last 2 hours. Only minutes under load, since an idle GPU is always cooler.
        with gpus as (
            select node, device, sum(temp_c * samples) / sum(samples) as temp_c
            from gpu_1m
            where ts > now() - interval 2 hours and util_pct > 80 and temp_c is not null
            group by all
        )
        select node, device, temp_c - median(temp_c) over (partition by node) as above_median_c,
            temp_c as temperature
        from gpus order by above_median_c desc limit 20""",
    "Which GPUs were slowed down by heat in the last day?": """
        select node, device, sum(heat_capped_s) / 60 as slowed_minutes, max(temp_c_max) as peak_c
        from gpu_1h
        where ts > now() - interval 1 day
        group by all having slowed_minutes > 0 order by slowed_minutes desc""",
    "Which GPUs had memory errors in the last two weeks?": """
        -- By UUID, which follows a GPU to another slot.
        select arg_max(node, ts) as node, arg_max(device, ts) as device,
            sum(ecc_uncorrected) as uncorrected_errors, sum(ecc_corrected) as corrected_errors, uuid
        from gpu_1h
        where ts > now() - interval 14 days
        group by uuid having uncorrected_errors > 0 or corrected_errors > 0
        order by uncorrected_errors desc, corrected_errors desc""",
    "Which Xids were not an application's fault?": """
        select node, device, code, count(*) as xids, max(ts) as last_at,
            any_value(meaning) as meaning, any_value(action) as action
        from events
        where kind = 'xid' and cause not in ('application', 'consequence') and ts > now() - interval 30 days
        group by all order by xids desc, last_at desc""",
    "Which RDMA ports had errors in the last day?": """
        -- A counter's column is its increase, so a sum is the growth over the period.
        select node, device, port, sum(symbol_errors) as symbol_errors,
            sum(port_rcv_errors) as receive_errors, sum(link_downed) as times_down
        from nic_1h
        where kind = 'rdma' and ts > now() - interval 1 day
        group by all having sum(symbol_errors) > 0 or receive_errors > 0 or times_down > 0
        order by times_down desc, symbol_errors desc""",
    "Is traffic spread evenly over the rails?": """
        -- What all nodes together sent through each adapter.
        select ts, device, sum(tx_mbps) / 1000 as sent_gbps
        from nic_1m
        where kind = 'rdma' and ts > now() - interval 3 hours
        group by all order by ts, device""",
    "Which nodes have an unusual driver or kernel?": """
        -- The rarest combination comes first.
        select gpu_driver, kernel, count(*) as nodes, list(node order by node)[:20] as first_nodes
        from node_inventory
        group by all order by nodes, gpu_driver, kernel""",
    "Which file systems are the fullest?": f"""
        -- Space or inodes, whichever is fuller, as df counts them, in each one's latest minute.
        select node, mount,
{indent(FULL_PCT_SQL, " " * 12)} as full_pct,
            free_bytes / 2 ** 30 as free_gib
        from filesystem_1m
        where ts > now() - interval 1 hour
        qualify ts = max(ts) over (partition by node, mount)
        order by full_pct desc limit 20""",
    "Which alerts fire most, and how long do they last?": """
        -- The last 30 days. The duration is of those that have ended.
        select rule, count(*) as episodes, count(distinct node) as nodes,
            count_if(state = 'firing') as firing,
            median(epoch(resolved_at) - epoch(started_at)) / 60 as median_minutes
        from alerts
        where started_at > now() - interval 30 days and not silenced
        group by all order by episodes desc""",
}
QUESTIONS = {question: cleandoc(query) for question, query in _INDENTED.items()}


def question_of(query: str) -> str | None:
    """The example question that has exactly this SQL."""
    return next((question for question, text in QUESTIONS.items() if text == query), None)
