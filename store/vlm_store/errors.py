class StoreError(Exception):
    """The store cannot be opened, queried or written. The message names the cause and the next step."""
