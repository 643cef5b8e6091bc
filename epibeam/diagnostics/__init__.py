"""From draws to answers: convergence, loci, ArviZ data and files."""
