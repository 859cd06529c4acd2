"""Jobs over data files: scores, codes, samples and evaluations."""
