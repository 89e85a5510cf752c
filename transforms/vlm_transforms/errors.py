class TransformError(Exception):
    """Pictures or trial files that cannot be used. The message names the file and the next step."""
