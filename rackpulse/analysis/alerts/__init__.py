"""The stored alerts: finding and following them, their wording, and the metrics around each."""
