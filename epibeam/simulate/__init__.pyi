from .design import Design
from .diseases import Linear, Logistic, Penetrance
from .mosaic import Mosaic
from .papers import paper_design
from .planted import module_study, planted_study
from .truth import Truth
from .unlinked import Unlinked
from .writing import save

__all__ = [
    "Design",
    "Linear",
    "Logistic",
    "Mosaic",
    "Penetrance",
    "Truth",
    "Unlinked",
    "module_study",
    "paper_design",
    "planted_study",
    "save",
]
