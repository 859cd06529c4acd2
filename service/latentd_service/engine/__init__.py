"""The handler, batcher, registry and metrics. Nothing here knows a transport."""
