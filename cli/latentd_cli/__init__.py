"""The `latentd` command."""
