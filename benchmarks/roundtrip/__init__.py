"""Round trips as the Python caller sees them, beside other servers doing the same work in the same run."""
