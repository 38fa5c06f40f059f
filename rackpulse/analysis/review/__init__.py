"""A period's review for management, which gathers the other reports and compares with the period before."""
