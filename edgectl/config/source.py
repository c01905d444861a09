"""The bytes that a controller is built from."""

import errno
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

LARGEST_FILE_BYTES = 256 * 2**20


@dataclass
class ConfigSource:
    """A config's text and every file that it names, so that the same controller can be built again.

    With a `folder`, files are read from it once and kept. Without one, `files` is all there is.
    """

    text: str
    folder: Path | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)  # By dotted key; None deletes.
    file_name: str = "the config"

    def read(self, path: str) -> bytes:
        if path not in self.files:
            if self.folder is None or "\0" in path:
                raise FileNotFoundError(errno.ENOENT, "no such file")
            file = self.folder / path
            if file.stat().st_size > LARGEST_FILE_BYTES:
                raise OSError(errno.EFBIG, f"it is over the limit of {LARGEST_FILE_BYTES // 2**20} MiB")
            if not file.is_file():
                raise OSError(errno.EINVAL, "it is not a regular file")
            self.files[path] = file.read_bytes()
        return self.files[path]
