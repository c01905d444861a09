"""Running a Python file of the user's, such as a block or a plant, as a module."""

import hashlib
import os
import sys
from pathlib import Path
from types import ModuleType


def run_file(path: str, code: bytes) -> ModuleType:
    # Named by content, so that a reload sees an edit and two classes from one file share its module.
    name = f"edgectl_user_{hashlib.sha256(os.fsencode(path) + code).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        if Path(path).is_absolute():  # A config's paths are not relative to the working folder.
            module.__file__ = path
        try:
            exec(compile(code, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
