from .bases import MarkovBasis, markov_basis
from .counting import count_tables
from .effects import genotype_effects, odds_ratio_table, penetrance_table
from .ranking import rank_variants
from .replication import replicate
from .studies import exact_tests, two_stage
from .tables import ExactTest, exact_test, walk

__all__ = [
    "ExactTest",
    "MarkovBasis",
    "count_tables",
    "exact_test",
    "exact_tests",
    "genotype_effects",
    "markov_basis",
    "odds_ratio_table",
    "penetrance_table",
    "rank_variants",
    "replicate",
    "two_stage",
    "walk",
]
