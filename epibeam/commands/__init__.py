"""The subcommands. Each public module has `register(commands)`, and imports nothing slow until it runs."""

import argparse
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
