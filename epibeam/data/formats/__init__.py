"""A reader for each genotype format. Each takes a `Request` and gives a `Source`."""
