"""Questions answered from the views, for the command line and the dashboard alike."""
