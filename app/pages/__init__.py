"""The pages. `main.py` is the frame that Streamlit runs, and each folder's `page.py` is one route."""
