"""The processor, which stores samples, raises alerts and maintains the store.

`opening` builds one from the settings, and `service` runs it. Its work is in `ingest`, `rules`, `rollups` and
`maintenance`, and `status` reports how that goes.
"""
