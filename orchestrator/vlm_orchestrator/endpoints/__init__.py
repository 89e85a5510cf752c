"""Speaking to OpenAI-compatible servers: the only code that touches the network during a run."""
