"""Find the submitted files in a directory or a zip file, and identify their senders."""

import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile

MAX_FILES = 10_000
MAX_FILE_BYTES = 50 * 2**20  # one notebook with its figures, or one student's zip file
MAX_TOTAL_BYTES = 4 * 2**30  # all of them, uncompressed
READ_ERRORS = BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError, UnicodeError
IGNORED_NAMES = {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"}
FEEDBACK_SUFFIX = "-feedback"  # of the directory that grading writes

MOODLE_NAME = re.compile(r"(?P<name>.+?)(?:_(?P<id>[0-9]+))?_assignsubmission_")
CANVAS_NAME = re.compile(
    r"(?:LATE_(?=anon_))?(?P<name>[\w\x80-\U0010ffff]*?)(?:_LATE)?"  # \w lacks combining marks
    r"_(?P<id>\d+|(?<=anon_)(?<![^_]anon_)[^\W_]+)"  # anonymous submissions have alphanumeric ids
    r"_(?:\d+_.*\.\w+|text\.html|link\.html)"
)


class Sender(NamedTuple):
    """The student or Moodle group who submitted a file, according to its path."""

    name: str
    id: str = ""  # from Moodle or Canvas
    is_late: bool = False
    platform: str = ""  # "moodle" or "canvas"


@dataclass
class Upload:
    """A submitted file, which is read on demand."""

    path: PurePosixPath  # relative to the directory or zip file
    size: int
    open: Callable[[], IO[bytes]]

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def read_bytes(self) -> bytes:
        """Return the content. Raises ValueError if the file is too large or unreadable."""
        if self.size > MAX_FILE_BYTES:
            raise ValueError(f"larger than {MAX_FILE_BYTES >> 20} MiB: clear its outputs")
        try:
            with self.open() as file:
                return file.read(self.size)  # a zip member may exceed its declared size
        except READ_ERRORS as error:
            raise ValueError(f"could not be read: {error}") from None

    def read_notebook(self) -> bytes:
        """Return the content, as `read_bytes` does, if the suffix is .ipynb."""
        if self.suffix != ".ipynb":
            raise ValueError("not a notebook: its name does not end in .ipynb")
        return self.read_bytes()


@contextmanager
def open_uploads(source: Path) -> Iterator[list[Upload]]:
    """List the files in a directory or a zip file, which stays open within the context.

    Files that are not notebooks are included, so that their senders get a row. Nothing is
    extracted to disk, so a member's name is never used as a path.
    """
    if source.is_dir():
        yield _collect_uploads(_iterate_directory(source), source)
    else:
        try:
            archive = ZipFile(source)
        except BadZipFile, FileNotFoundError, UnicodeError, NotImplementedError:
            raise ValueError(f"{source} is not a directory or a valid zip file") from None
        with archive:
            yield _collect_uploads(_iterate_archive(archive), source)


def identify_senders(uploads: list[Upload]) -> list[Sender]:
    """Parse Moodle's or Canvas's file names; otherwise use the top-level directory or file."""
    paths = [upload.path.parts for upload in uploads]
    while (
        sum(upload.suffix == ".ipynb" for upload in uploads) > 1
        and all(len(parts) > 1 and parts[0] == paths[0][0] for parts in paths)
        and not (MOODLE_NAME.match(paths[0][0]) or paths[0][0].lower().endswith(".zip"))
    ):
        paths = [parts[1:] for parts in paths]  # this directory contains the whole class
    return [_parse_sender(parts) for parts in paths]


def _parse_sender(parts: tuple[str, ...]) -> Sender:
    # The platform writes the start of a path. The student chooses the rest, so it cannot decide.
    if (match := CANVAS_NAME.fullmatch(parts[0])) and "_assignsubmission_" not in match["name"]:
        is_late = "LATE_" in parts[0][: match.start("id")]
        return Sender(match["name"], match["id"], is_late, "canvas")
    if match := next(filter(None, map(MOODLE_NAME.match, parts)), None):
        name = f"Participant {match['id']}" if match["name"] == "Participant" else match["name"]
        return Sender(name, match["id"] or "", platform="moodle")
    is_file = len(parts) == 1 or parts[0].lower().endswith(".zip")
    return Sender(PurePosixPath(parts[0]).stem if is_file else parts[0])


def _collect_uploads(files: Iterator[Upload], source: Path) -> list[Upload]:
    """Enforce the limits, drop ignored files, and replace students' zips by their notebooks."""
    uploads, total_bytes = [], 0
    queue = [(upload, True) for upload in islice(files, MAX_FILES + 1)]
    for upload, is_top_level in queue:  # grows as students' zip files are opened
        if len(queue) > MAX_FILES:
            raise ValueError(f"{source} contains more than {MAX_FILES:,} files: check the path")
        if _is_ignored(upload.path):
            continue
        if upload.suffix in (".ipynb", ".zip") and upload.size <= MAX_FILE_BYTES:
            total_bytes += upload.size
        if total_bytes > MAX_TOTAL_BYTES:
            raise ValueError(f"{source} exceeds {MAX_TOTAL_BYTES >> 30} GiB: grade it in parts")
        if is_top_level and upload.suffix == ".zip" and (notebooks := _list_notebooks(upload)):
            queue += [(notebook, False) for notebook in notebooks]
        else:
            uploads.append(upload)
    if not any(upload.suffix == ".ipynb" for upload in uploads):
        raise FileNotFoundError(f"{source} contains no notebooks (.ipynb)")
    return sorted(uploads, key=lambda upload: upload.path)


def _list_notebooks(upload: Upload) -> list[Upload]:
    """List the notebooks in a student's zip. Each read reopens it, so none stays in memory."""

    def iterate_members() -> Iterator[Upload]:
        return _iterate_archive(ZipFile(io.BytesIO(upload.read_bytes())))

    def open_member(index: int) -> IO[bytes]:
        return next(islice(iterate_members(), index, None)).open()

    with suppress(ValueError, *READ_ERRORS):
        return [
            Upload(upload.path / member.path, member.size, partial(open_member, index))
            for index, member in enumerate(iterate_members())
            if member.suffix == ".ipynb" and not _is_ignored(member.path)
        ]
    return []


def _iterate_directory(directory: Path) -> Iterator[Upload]:
    for path in filter(Path.is_file, directory.rglob("*")):
        name = _normalise_path(path.relative_to(directory).as_posix())
        yield Upload(name, path.stat().st_size, partial(_open_file, path))


def _open_file(path: Path) -> IO[bytes]:
    if path.is_symlink():  # it could lead to another student's notebook, or to the solutions
        raise OSError("it is a symbolic link")
    return path.open("rb")


def _iterate_archive(archive: ZipFile) -> Iterator[Upload]:
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & 0x800:  # many programs write UTF-8 without setting its flag
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if name and not name.endswith(("/", "\\")):
            yield Upload(_normalise_path(name), member.file_size, partial(archive.open, member))


def _normalise_path(name: str) -> PurePosixPath:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name))
    return PurePosixPath(*[part for part in parts if part.strip(".")] or ["unnamed"])


def _is_ignored(path: PurePosixPath) -> bool:
    """Detect generated files, and earlier feedback. A notebook's own name may be hidden."""
    if path.parts[0].endswith(FEEDBACK_SUFFIX) and (
        path.match("pages/*.html") or path.match("moodle-*") or path.match("canvas-*.csv")
    ):
        return True
    is_notebook = path.suffix.lower() == ".ipynb" and not path.name.startswith("._")
    parts = path.parts[:-1] if is_notebook else path.parts
    return any(part.startswith(".") or part in IGNORED_NAMES for part in parts)
