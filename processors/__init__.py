"""The processor, which stores samples, raises alerts and maintains the store. Start at `service.py`."""
