"""A folder that keeps the results of finished jobs, so that a run can go on where it stopped.

`checkpoint.json` says whose it is. Each `.zip` beside it has a member for each job: its arrays, one after another in
NumPy's format. Its comment is the seconds that they took. A file gets its name once it is whole, and is never changed.
"""

import io
import json
import logging
import os
import shutil
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from uuid import uuid4
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from epibeam import __version__
from epibeam.errors import InputError
from epibeam.fingerprints import fingerprint
from epibeam.staging import folder_name

FORMAT = 1
HEADER = "checkpoint.json"
INTERVAL, LONGEST_INTERVAL = 2.0, 60.0  # seconds between writes; a long run loses at most a hundredth of its time
LONG = 60.0  # seconds of work for which an automatic checkpoint outlasts its run

log = logging.getLogger("epibeam")


@dataclass(frozen=True)
class Automatic:
    """A folder in which each run has a checkpoint of its own, which stays after the run only if that was long."""

    folder: Path


Place = str | PathLike[str] | Automatic


def within(place: Place | None, name: str) -> Place | None:
    """The place for one part of a run. A worker may have another current folder, so it is absolute."""
    if isinstance(place, Automatic):
        return Automatic(place.folder.absolute())
    return None if place is None else Path(place, folder_name(str(name))).absolute()


class Checkpoint:
    """Arrays by key, for the run that `identity` describes. It refuses a folder that another run has written."""

    def __init__(self, place: Place, /, **identity: object) -> None:
        self.identity = {name: fingerprint(value) for name, value in identity.items()}
        self.automatic = isinstance(place, Automatic)
        own = fingerprint(sorted(self.identity.items()))[:12]
        self.folder = place.folder / own if isinstance(place, Automatic) else Path(place)
        self.started = self.written = time.monotonic()
        self.earlier = 0.0  # seconds that earlier runs worked
        self.made = [folder for folder in self.folder.parents if not os.path.lexists(folder)]
        self.waiting: dict[str, bytes] = {}
        self.files: dict[str, Path] = {}
        self.open: tuple[Path, ZipFile] | None = None
        with self._errors():
            if (self.folder / HEADER).exists():
                self._check()
                for path in sorted(self.folder.glob("jobs-*.zip")):
                    with self._unless_damaged(path), ZipFile(path) as archive:
                        self.files |= dict.fromkeys(archive.namelist(), path)
                        self.earlier += float(archive.comment)
                if self.files:
                    log.warning(f"Going on from the checkpoint in {self.folder}")
            elif not self.automatic:
                self._begin()

    def __contains__(self, key: str) -> bool:
        return key in self.files

    def get(self, key: str) -> list[np.ndarray] | None:
        """What an earlier run kept under this key."""
        if path := self.files.get(key):
            with self._errors(), self._unless_damaged(path):
                if self.open is None or self.open[0] != path:
                    self.open = path, ZipFile(io.BytesIO(path.read_bytes()))
                content = self.open[1].read(key)
                stream, arrays = io.BytesIO(content), []
                while stream.tell() < len(content):
                    arrays.append(np.lib.format.read_array(stream, allow_pickle=False))
                return arrays
        return None

    def put(self, key: str, arrays: Sequence[object]) -> None:
        stream = io.BytesIO()
        for array in arrays:
            np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)
        self.waiting[key], now = stream.getvalue(), time.monotonic()
        if now - self.written >= np.clip((now - self.started) / 100, INTERVAL, LONGEST_INTERVAL):
            self.write()

    def write(self) -> None:
        """Write all that is waiting."""
        if self.waiting:
            content = io.BytesIO()
            with ZipFile(content, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                archive.comment = f"{time.monotonic() - self.written:.3f}".encode()
                for key, arrays in self.waiting.items():
                    archive.writestr(key, arrays)
            self.waiting, self.written = {}, time.monotonic()
            with self._errors():
                if not (self.folder / HEADER).exists():
                    self._begin()
                self._place(f"jobs-{time.time_ns()}-{uuid4().hex[:8]}.zip", content.getvalue())

    def close(self, *, finished: bool) -> None:
        seconds = self.earlier + time.monotonic() - self.started
        if not self.automatic or seconds >= (LONG if finished else INTERVAL):
            self.write()
        elif finished:
            shutil.rmtree(self.folder, ignore_errors=True)
            for folder in (self.folder.parent, *self.made):
                with suppress(OSError):
                    folder.rmdir()  # only if it is empty

    def _begin(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        header = {"format": FORMAT, "version": __version__, "identity": self.identity}
        self._place(HEADER, json.dumps(header, indent=2).encode())

    def _check(self) -> None:
        try:
            header = json.loads((self.folder / HEADER).read_bytes())
            newer, version = header["format"] > FORMAT, header["version"]
            theirs = self.identity if newer else dict(header["identity"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder / HEADER}: is damaged, or is not a checkpoint of epibeam") from error
        if newer:
            raise InputError(f"{self.folder}: this checkpoint needs epibeam {version} or later")
        if differing := [name for name, digest in self.identity.items() if theirs.get(name, digest) != digest]:
            cause = "task" if "task" in differing else ", ".join(differing)
            raise InputError(
                f"{self.folder}: this checkpoint is of another run (it differs in: {cause}); "
                "give the same data and options, or another folder"
            )

    def _place(self, name: str, content: bytes) -> None:
        partial = self.folder / f".{uuid4().hex}.partial"
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.folder / name)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except FileExistsError as error:
            raise InputError(f"{self.folder}: cannot keep a checkpoint there: it is a file, not a folder") from error
        except OSError as error:
            raise InputError(f"{self.folder}: cannot keep a checkpoint there: {error.strerror}") from error

    @contextmanager
    def _unless_damaged(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError):
            log.warning(f"{path}: is damaged, so its work is done again")
