"""The farop server."""
