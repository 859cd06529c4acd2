"""What a cell should be, given the others: filled gaps, expected values, and samples drawn column by column."""
