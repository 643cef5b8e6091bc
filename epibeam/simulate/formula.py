"""A formula in genotypes, such as `0.5*X1 + X2*(X3 > 0)`. It is parsed and walked, and never run as code."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from epibeam.errors import InputError

THETA = "theta"
MAX_TERMS = 400
OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
}
GRAMMAR = "use numbers, SNPs named like A or X1, + - * / **, brackets and comparisons, as in 0.5*X1 + X2*(X3 > 0)"
TYPESET = str.maketrans({"\u2212": "-", "–": "-", "×": "*", "·": "*"})


class Formula:
    """`names` are its SNPs, X2 before X10. `terms` index the SNPs of each term, with products multiplied out."""

    def __init__(self, text: str) -> None:
        self.label = f"formula {text if len(text) <= 80 else text[:77] + '...'!r}"
        try:
            self.tree = ast.parse(" ".join(text.translate(TYPESET).split()), mode="eval").body
            terms = self._terms(self.tree)
        except (SyntaxError, OverflowError) as error:
            raise InputError(f"{self.label} cannot be read; {GRAMMAR}") from error
        except (RecursionError, MemoryError) as error:
            raise InputError(f"{self.label} has more than {MAX_TERMS} terms") from error
        self.has_theta = any(isinstance(node, ast.Name) and node.id == THETA for node in ast.walk(self.tree))
        self.names = tuple(sorted(frozenset().union(*terms), key=lambda name: (name[0], int(name[1:] or -1), name)))
        self.terms = tuple(sorted(tuple(sorted(map(self.names.index, term))) for term in terms if term))

    def __call__(self, genotypes: np.ndarray, theta: float = 1.0) -> np.ndarray:
        """The value for each person, from (SNP, person) counts."""
        with np.errstate(all="ignore"):
            values = _value(self.tree, dict(zip(self.names, genotypes.astype(float), strict=True)) | {THETA: theta})
        if not np.isfinite(values).all():
            raise InputError(f"{self.label} is not a finite number for every genotype")
        return np.broadcast_to(values, genotypes.shape[1:])

    def _terms(self, node: ast.expr) -> set[frozenset[str]]:
        terms: set[frozenset[str]]
        match node:
            case ast.Constant(value=int() | float() as number):
                float(number)  # which a long integer overflows
                return {frozenset()}
            case ast.Name(id=name) if name == THETA or re.fullmatch(r"[A-Za-z][0-9]{0,6}", name):
                return {frozenset({name} - {THETA})}
            case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=operand):
                return self._terms(operand)
            case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
                terms = self._terms(left) | self._terms(right)
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                others = self._terms(right)
                terms = {one | other for one in self._terms(left) for other in others}
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                divisor = frozenset().union(*self._terms(right))
                terms = {term | divisor for term in self._terms(left)}
            case (
                ast.BinOp(left=left, op=ast.Pow() as op, right=right)
                | ast.Compare(left=left, ops=[op], comparators=[right])
            ) if type(op) in OPERATORS:
                terms = {frozenset().union(*self._terms(left), *self._terms(right))}
            case _:
                raise InputError(f"{self.label} cannot hold {ast.unparse(node)[:40]!r}; {GRAMMAR}")
        if len(terms) > MAX_TERMS:
            raise InputError(f"{self.label} has more than {MAX_TERMS} terms")
        return terms


def _value(node: Any, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name():
            return names[node.id]
        case ast.UnaryOp():
            return OPERATORS[type(node.op)](_value(node.operand, names))
        case ast.Compare():
            return 1.0 * OPERATORS[type(node.ops[0])](_value(node.left, names), _value(node.comparators[0], names))
    return OPERATORS[type(node.op)](_value(node.left, names), _value(node.right, names))
