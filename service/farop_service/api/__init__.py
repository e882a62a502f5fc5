"""HTTP: the only code that imports FastAPI or uvicorn."""
