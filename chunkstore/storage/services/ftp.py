"""FTP, on the connection that fsspec makes.

fsspec's own reads are not used. It takes any error for a missing file, and breaks off a range with ABOR, after which
the replies of some servers are out of step.
"""

import ftplib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from chunkstore.storage.base import Stat
from chunkstore.storage.services.base import ListingPage, TransientError
from chunkstore.storage.services.generic import GenericService

_UNKNOWN_COMMAND = ("500", "502", "504")


class FtpService(GenericService):
    def stat(self, path: str) -> Stat:
        with self._at(path) as (system, full):
            system.ftp.voidcmd("TYPE I")
            size, modified = system.ftp.size(full), []
            with suppress(ftplib.error_perm):
                modified = system.ftp.voidcmd(f"MDTM {full}").split()[1:]
        return Stat("-".join([str(size), *modified]), size)

    def page(self, prefix: str, shallow: bool, token: str | None) -> ListingPage:
        paths = []
        for name, is_file in self._entries(prefix):
            paths += [prefix + name] if is_file or shallow else self.page(f"{prefix}{name}/", False, None).paths
        return ListingPage(paths)

    def _entries(self, prefix: str) -> list[tuple[str, bool]]:
        """Each name in the folder, and whether it is a file."""
        with suppress(FileNotFoundError), self._at(prefix) as (system, full):
            system.ftp.cwd(full)  # servers differ in how they list a file, or nothing
            try:
                kinds = {name: facts.get("type", "").lower() for name, facts in system.ftp.mlsd()}
            except ftplib.error_perm as error:
                if not str(error).startswith(_UNKNOWN_COMMAND):
                    raise
                kinds = {name.rpartition("/")[2]: "" for name in system.ftp.nlst()}
            return [
                (name, kind == "file" or (kind != "dir" and self._version(prefix + name) is not None))
                for name, kind in kinds.items()
                if kind not in ("cdir", "pdir") and name not in (".", "..")
            ]
        return []

    def _read(self, system: Any, full: str, wanted: range) -> bytes:
        system.ftp.voidcmd("TYPE I")
        with system.ftp.transfercmd(f"RETR {full}", wanted.start or None) as channel, channel.makefile("rb") as file:
            data: bytes = file.read(len(wanted))
        with suppress(ftplib.error_temp):  # the server says so if it had more to send
            system.ftp.voidresp()
        return data

    @contextmanager
    def _translated(self, path: str) -> Iterator[None]:
        try:
            with super()._translated(path):
                yield
        except ftplib.error_perm as error:
            reply = str(error).rstrip(".")
            if reply.startswith(("530", "532")) or any(word in reply.lower() for word in ("denied", "privilege")):
                raise PermissionError(f"Access to {self.url(path)} was refused ({reply}). Check the login.") from None
            if reply.startswith("550"):
                raise FileNotFoundError(f"{self.url(path)} does not exist ({reply}).") from None
            raise OSError(f"The server refused a request for {self.url(path)} ({reply}).") from None
        except ftplib.Error as error:
            self._opened.forget()
            raise TransientError(str(error)) from None
        except KeyboardInterrupt:  # the reply to the interrupted command would be taken for the next one's
            self._opened.forget()
            raise
