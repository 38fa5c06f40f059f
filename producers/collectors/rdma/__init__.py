"""The ports of RDMA adapters: InfiniBand, RoCE, iWARP, EFA and Omni-Path."""
