"""Writing results so that a failure leaves the earlier ones as they were."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from epibeam.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FORMULA = r"(?:^|(?<=[,;]))(?=[=+\-@\t\r])"  # a spreadsheet would run what starts so, also if it splits on commas


@contextmanager
def staged(out: Path, names: Sequence[str]) -> Iterator[Path]:
    """A scratch folder inside `out`, whose files of these names move into `out` if the block ends well.

    Entering proves that `out` can be written. An earlier file of a name that was not written goes, since it
    would not belong with the new ones. Other files there are kept.
    """
    made = [folder for folder in (out, *out.parents) if not os.path.lexists(folder)]
    try:
        out.mkdir(parents=True, exist_ok=True)
        if blocked := [name for name in names if (out / name).is_dir()]:
            raise InputError(f"{out / blocked[0]}: is a folder, where a result must go")
        with TemporaryDirectory(prefix=".epibeam-", dir=out) as scratch:
            yield Path(scratch)
            for name in names:
                if Path(scratch, name).exists():
                    os.replace(Path(scratch, name), out / name)
                else:
                    (out / name).unlink(missing_ok=True)
    except FileExistsError as error:
        raise InputError(f"{out}: cannot write results there: it is a file, not a folder") from error
    except OSError as error:
        raise InputError(f"{out}: cannot write results there: {error.strerror}") from error
    finally:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()  # only if it stayed empty


def check_writable(out: Path, names: Sequence[str]) -> None:
    """Refuse, before long work, a folder that `staged` would refuse after it."""
    with suppress(_Enough), staged(out, names):
        raise _Enough


class _Enough(Exception):
    pass


def folder_name(name: str) -> str:
    """A user's text as the name of one folder, with %XX for what a name cannot hold."""
    return re.sub(r'[\x00-\x1f%/\\:*?"<>|]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", name)


def write_table(table: "pd.DataFrame", path: Path) -> None:
    text = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: text[name].astype(str).str.replace(FORMULA, "'", regex=True) for name in text})
    safe.to_csv(path, sep="\t", index=False, float_format="%.6g", na_rep="NaN", lineterminator="\n")
