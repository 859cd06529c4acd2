"""The server: batching, the registry of models, transports, security and metrics."""
