"""One self-contained HTML page that shows what a model has learned."""
