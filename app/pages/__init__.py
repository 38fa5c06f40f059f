"""The pages. `main.py` draws what is around them, and each folder's `page.py` is one route."""
