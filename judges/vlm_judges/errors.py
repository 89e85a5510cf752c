class JudgeError(Exception):
    """A local judge cannot start. The message names the cause and the next step."""
