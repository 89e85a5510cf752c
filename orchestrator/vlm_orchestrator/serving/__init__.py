"""Local model servers: what each one is, the environment it runs in, and its process."""
