"""What several pages share: charts, tables, controls and the time picker."""
