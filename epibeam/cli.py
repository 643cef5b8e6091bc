"""The `epibeam` command: options in, files out, no statistics."""

import argparse
import atexit
import gc
import os
import pkgutil
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import epibeam as eb
from epibeam import commands
from epibeam.errors import InputError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin
        gc.set_threshold(200_000)  # importing and tracing make many objects that last
        atexit.register(gc.freeze)
    warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
    try:
        options = _parser().parse_args(arguments)
        options.command = shlex.join(["epibeam", *(sys.argv[1:] if arguments is None else arguments)])
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would flush again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except InputError as error:
        print(f"epibeam: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("epibeam: interrupted; no results were written", file=sys.stderr)
        return 130
    return 0


def _parser() -> Parser:
    parser = Parser(prog="epibeam", description="Bayesian mapping of gene-gene interaction.")
    parser.add_argument("--version", action="version", version=f"epibeam {eb.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(commands.__path__):
        if not module.name.startswith("_"):
            import_module(f"{commands.__name__}.{module.name}").register(subparsers)
    return parser
