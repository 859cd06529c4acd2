"""Options in, one call out. Heavy imports wait until a command runs, so `--help` is quick."""
