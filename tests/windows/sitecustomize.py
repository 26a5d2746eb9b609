"""What Python must do without under Wine 8."""

import _winapi
import os


def _refuse_links(*arguments, **options):
    """Wine says that it has made one, and has not. Windows refuses most users in this way."""
    raise OSError(22, "A required privilege is not held by the client", None, 1314)


os.symlink = _refuse_links
del _winapi.CopyFile2
