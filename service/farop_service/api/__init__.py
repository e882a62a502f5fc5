"""HTTP: the only code that imports FastAPI."""
