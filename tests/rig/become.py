"""Run by root as `become.py UID GIDS NEEDED_FOLDERS COMMAND...`: exec COMMAND as another user.

The interpreter or the checkout may lie in a folder closed to that user, such as /root. No
permission is changed: in a mount namespace of the command's own, the closed folder is covered by
an empty one that holds only the needed folders. Both lists are joined by colons.
"""

import ctypes
import os
import stat
import sys
from pathlib import Path

CLONE_NEWNS = 0x20000
MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result, action):
    if result != 0:
        sys.exit(f"cannot {action}: {os.strerror(ctypes.get_errno())}")


def _mount(source, target, kind=None, flags=0, options=None):
    result = _libc.mount(source.encode(), bytes(target), kind, ctypes.c_ulong(flags), options)
    _check(result, f"mount {target}")


def _closed_ancestor(folder):
    return next((p for p in reversed(folder.parents) if not p.stat().st_mode & stat.S_IXOTH), None)


def _expose(folders):
    hidden = {folder: closed for folder in folders if (closed := _closed_ancestor(folder))}
    if not hidden:
        return
    _check(_libc.unshare(CLONE_NEWNS), "make a mount namespace")
    _mount("none", Path("/"), flags=MS_REC | MS_PRIVATE)
    descriptors = {folder: os.open(folder, os.O_PATH) for folder in sorted(hidden)}
    for closed in set(hidden.values()):
        _mount("tmpfs", closed, b"tmpfs", options=b"mode=755")
    for folder, descriptor in descriptors.items():
        folder.mkdir(parents=True, exist_ok=True)
        _mount(f"/proc/self/fd/{descriptor}", folder, flags=MS_BIND | MS_REC)


def main(uid, gids, needed_folders, *command):
    os.umask(0o022)
    needed = [Path(folder) for folder in needed_folders.split(":")]
    # A link to a needed folder may itself be in a closed one.
    _expose({*needed, *(folder.resolve() for folder in needed)})
    os.setgroups([int(gid) for gid in gids.split(":") if gid])
    os.setgid(int(uid))
    os.setuid(int(uid))
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
