"""One self-contained HTML page in which alarms are reviewed."""
