"""Two other ways to keep a process to Python's files and its own folder, for where Landlock is missing.

They call libc directly: no kept binding covers them, and `os.unshare` needs Python 3.12.
"""

import ctypes
import json
import os
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_NAMESPACE = Path("/proc/self/ns/mnt")
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
_LOCKED = 0x2 | 0x4 | 0x8  # nosuid, nodev and noexec, which a remount must keep


def enter_mounts(folder: Path, readable: list[Path]) -> None:
    """Change root to a tree in memory that holds read-only views of `readable`, and a writable `folder`.

    The mounts exist only in this process's namespace, so removing the folder cannot reach through them.
    It relies on seccomp to refuse further mounts and changes of root.
    """
    shared = _NAMESPACE.readlink()
    if _LIBC.unshare(_NEW_MOUNTS):
        _become_own_root()
    if _NAMESPACE.readlink() == shared:  # an emulated kernel may report success and make none
        raise OSError("no mount namespace was made")
    _mount("none", Path("/"), _RECURSIVE | _PRIVATE)
    root = Path("/proc")  # any folder that exists and is not needed again would do
    _mount("tmpfs", root, 0, "tmpfs")
    for path in [*readable, Path(os.devnull)]:
        if not any(path != other and path.is_relative_to(other) for other in readable):
            _show(path, root / path.relative_to("/"))
    home = root / folder.relative_to("/")
    home.mkdir(parents=True)
    _mount(str(folder), home, _BIND)
    _mount("none", root, _REMOUNT | _BIND | _READ_ONLY)
    os.chroot(root)


def _become_own_root() -> None:
    user, group = os.getuid(), os.getgid()
    _check(_LIBC.unshare(_NEW_USER | _NEW_MOUNTS))
    for name, line in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
        if (file := Path("/proc/self", name)).exists():
            file.write_text(line)


def _show(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir()
    else:
        target.touch()
    _mount(str(source), target, _BIND)
    _mount("none", target, _REMOUNT | _BIND | _READ_ONLY | (os.statvfs(source).f_flag & _LOCKED))


def _mount(source: str, target: Path, flags: int, kind: str = "") -> None:
    _check(_LIBC.mount(os.fsencode(source), bytes(target), kind.encode(), ctypes.c_ulong(flags), None))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter_seatbelt(folder: Path, readable: list[Path]) -> None:
    """macOS's own sandbox. This has never been run; it is used only if the probe finds that it works."""

    def under(*paths: Path | str) -> str:
        return " ".join(f"(subpath {json.dumps(str(Path(p).resolve()), ensure_ascii=False)})" for p in paths)

    profile = f"""(version 1) (deny default)
        (allow sysctl-read file-read-metadata) (allow signal (target self))
        (allow file-read* file-map-executable {under(*readable, "/System/Library")})
        (allow file-read* file-write* {under(folder, os.devnull)})"""
    _check(_LIBC.sandbox_init(profile.encode(), ctypes.c_uint64(0), ctypes.byref(ctypes.c_char_p())))
