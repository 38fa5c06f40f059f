"""The dashboard's login, as middleware in front of all of Streamlit's routes."""
