"""The options that say where work is done, and where it is kept meanwhile."""

import argparse
import logging
import sys
from pathlib import Path
from typing import Any

from epibeam.errors import InputError


def add_job_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("long runs").add_argument
    add(
        "--checkpoint", metavar="DIR", type=Path, help="keep finished work there; default: in --out, while it is of use"
    )
    add("--scheduler", metavar="ADDRESS", type=_address, help="a Dask scheduler, such as tcp://node1:8786")


def _address(address: str) -> str:
    try:
        from epibeam.cluster import wake

        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its tracebacks would bury our one message
        wake(address.strip())
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return address.strip()


def jobs(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords of a long run."""
    from epibeam.checkpoints import Automatic

    checkpoint = options.checkpoint or Automatic(options.out / "checkpoints")
    return {"client": options.scheduler, "checkpoint": checkpoint, "progress": sys.stderr.isatty()}
