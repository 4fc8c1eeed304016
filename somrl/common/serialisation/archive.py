"""The save file: an uncompressed zip of `somrl.json` and the `.npy` arrays that it refers to."""

import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from somrl.common.atomic_files import open_atomically
from somrl.common.serialisation.migrations import FORMAT_VERSION, migrate

INDEX_FILE_NAME = "somrl.json"
MAX_FILE_BYTES = 8 * 2**30


class SaveFileError(ValueError):
    """A save file cannot be loaded.

    The file is damaged, is not a somrl file, has a newer format, needs a class that is not
    defined, or does not match the spaces of the given environment. The message names the file.
    """


def write_archive(path: str | os.PathLike, content: dict[str, Any]) -> None:
    """Atomically save `content`, a nested structure of JSON values and NumPy arrays."""
    with open_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:

        def encode_array(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray):
                raise TypeError(f"a {type(value).__name__} cannot be saved as arrays and JSON")
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as entry:
                np.save(entry, value, allow_pickle=False)
            return {"$array": name}

        index = json.dumps({"format_version": FORMAT_VERSION, **content}, default=encode_array)
        archive.writestr(zipfile.ZipInfo(INDEX_FILE_NAME), index)


@contextmanager
def read_archive(path: str | os.PathLike) -> Iterator[dict[str, Any]]:
    """Yield the content of a save file, migrated to the current format.

    Raises:
        SaveFileError: For any exception while parsing the file or inside the `with` block.
    """
    with Path(path).open("rb") as file:
        try:
            yield _parse_archive(file)
        except SaveFileError as error:
            raise SaveFileError(f"{path}: {error}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise SaveFileError(f"{path}: damaged, or not a somrl file ({cause})") from error


def _parse_archive(file: IO[bytes]) -> dict[str, Any]:
    size = os.fstat(file.fileno()).st_size
    if size > MAX_FILE_BYTES:
        raise SaveFileError(f"{size:,} bytes is over the limit of {MAX_FILE_BYTES >> 30} GiB")
    with zipfile.ZipFile(file) as archive:
        unread = {entry.filename: entry for entry in archive.filelist}
        if INDEX_FILE_NAME not in unread:
            raise SaveFileError(f"not a somrl file ({INDEX_FILE_NAME} is missing)")
        if sum(entry.file_size for entry in unread.values()) > size:
            raise SaveFileError("damaged or compressed: its entries are larger than the file")
        index = archive.read(INDEX_FILE_NAME)
        version = json.loads(index)["format_version"]
        if version > FORMAT_VERSION:
            advice = f"this one reads up to format {FORMAT_VERSION}, so upgrade it"
            raise SaveFileError(f"saved in format {version} by a newer somrl; {advice}")

        def decode_array(node: dict[str, Any]) -> Any:
            if "$array" not in node:
                return node
            content = archive.read(unread.pop(node["$array"]))  # a full read verifies the CRC
            return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)

        return migrate(json.loads(index, object_hook=decode_array))
