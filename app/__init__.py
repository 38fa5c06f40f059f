"""The dashboard. It draws; `rackpulse.analysis` computes."""
