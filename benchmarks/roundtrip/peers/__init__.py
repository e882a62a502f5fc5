"""The servers that farop is timed against."""
