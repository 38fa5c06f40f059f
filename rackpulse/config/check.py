"""The settings of `rackpulse check`."""

from typing import Annotated, Literal

from msgspec import Meta

from rackpulse.config.section import Amount, Flag, NonEmpty, Percent, Period, Section, TomlTable, must_be


class CheckThresholds(TomlTable, frozen=True):
    node_bandwidth_pct: Percent = 3
    pair_bandwidth_pct: Percent = 7
    node_latency_pct: Amount = 50
    pair_latency_pct: Amount = 100
    tcp_bandwidth_slack_pct: Percent = 3
    tcp_latency_slack_us: Amount = 100
    noise_pct: Percent = 10
    link_pct: Percent = 80
    since_last_pct: Percent = 10
    ahead_pct: Amount = 15


class CheckSettings(Section, frozen=True, rename="check_{}".format):
    launcher: Annotated[
        str,
        must_be("srun, ssh, or a command in which {node} is the node"),
        Flag("srun, ssh, or a prefix that runs a command on {node}.", "COMMAND", "srun in a job, else ssh"),
    ] = ""
    worker: Annotated[str, must_be("the command that runs rackpulse on a node")] = ""
    method: Annotated[
        Literal["auto", "rdma", "tcp"],
        must_be("auto, rdma or tcp"),
        Flag("How to measure. auto is rdma if most nodes have RDMA and perftest.", "auto|rdma|tcp"),
    ] = "auto"
    network: Annotated[
        str,
        must_be("a subnet, or an interface's name or pattern"),
        Flag("The network to use for TCP.", "SUBNET|INTERFACE", "the fastest that the nodes share"),
    ] = ""
    port: Annotated[int, must_be("a whole number from 0 to 65535", ge=0, le=65535)] = 0
    seconds: Annotated[
        float,
        must_be("a number of seconds, 0.1 to 600", ge=0.1, le=600),
        Flag("How long each measurement takes.", "SECONDS"),
    ] = 1.0
    patience_s: Period = 30.0
    """How late a worker may answer before its node counts as hung."""
    link_gbps: Annotated[
        Annotated[float, Meta(gt=0, le=1e6)] | None,
        must_be("a rate in Gb/s, above 0"),
        Flag("The rate that the links should carry, in Gb/s.", "RATE", "what the ports report"),
    ] = None
    perftest_options: Annotated[
        tuple[NonEmpty, ...], must_be('a list of words, as in ["--gid-index=3"]')
    ] = ()
    thresholds: Annotated[CheckThresholds, must_be("a table of numbers, as in node_bandwidth_pct = 5")] = (
        CheckThresholds()
    )
