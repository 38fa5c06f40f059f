"""Who may reach the dashboard: one gate in front of all of Streamlit's routes."""
