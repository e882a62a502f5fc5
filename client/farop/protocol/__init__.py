"""What client and server agree on: dtypes, models, errors and codecs. Nothing here does I/O."""
