"""Learning what a cell should be, given any of the others."""
