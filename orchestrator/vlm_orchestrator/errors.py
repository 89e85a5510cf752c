class UsageError(Exception):
    """Wrong usage or input (exit status 2). The message names the cause and the next step."""


class IncompleteError(Exception):
    """Work stopped before its end (exit status 1). What was finished is kept."""
