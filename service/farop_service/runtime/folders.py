"""Where drivers keep compiled kernels. Must be settled before a driver is first asked anything."""

import atexit
import os
import shutil
import tempfile


def give_cache_folder(variable: str, usual: str) -> None:
    """Sets a variable to a folder that works: the one it names, the usual one, or else a temporary one."""
    folder = os.environ.get(variable) or usual
    if not holds_libraries(folder):
        try:
            folder = tempfile.mkdtemp(prefix="farop-")
        except OSError:
            return  # Only PoCL cannot do without, and the search for a device will say so.
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ[variable] = folder


def holds_libraries(folder: str) -> bool:
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return not os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0)
    except OSError:
        return False
