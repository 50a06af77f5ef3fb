"""Reads the rules or the declared prefixes again when asked, or when one of their files changes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from configs.yaml_file import FileError
from serving_hooks.templates import TemplateError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.15
_POLLS_PER_RETRY = 30

Content = TypeVar("Content")


class Reloader(Generic[Content]):
    def __init__(
        self,
        name: str,
        find_files: Callable[[], list[Path]],
        read: Callable[[], Content],
        version_of: Callable[[Content], object],
    ) -> None:
        self.error: str | None = None
        """Why the last reload was refused, until one succeeds."""
        self._name = name
        self._find_files = find_files
        self._read_content = read
        self._version_of = version_of
        self._lock = asyncio.Lock()
        self._files: list[Path] = []
        self.content = self._read()

    async def reload(self, switch: Callable[[Content], Awaitable[None]]) -> bool:
        """Whether the content changed. On `FileError` or `TemplateError` the old one stays."""
        async with self._lock:
            try:
                content = await asyncio.to_thread(self._read)
            except (FileError, TemplateError) as error:
                if str(error) != self.error:
                    logger.error(f"New {self._name} were refused", extra={"cause": str(error)})
                self.error = str(error)
                raise
            self.error = None
            if is_new := self._version_of(content) != self._version_of(self.content):
                await switch(content)
                self.content = content
                logger.info(f"New {self._name} are in force")
            return is_new

    async def watch(self, switch: Callable[[Content], Awaitable[None]]) -> None:
        """Polls, because file events miss a ConfigMap's symlink swap and network file systems."""
        seen, num_polls = self._stamps(), 0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            previous, seen, num_polls = seen, self._stamps(), num_polls + 1
            # A file that is still changing is half written. A refused set may lack a new file.
            has_changed = seen == previous != self._read_stamps
            if has_changed or (self.error and num_polls % _POLLS_PER_RETRY == 0):
                with suppress(FileError, TemplateError):
                    await self.reload(switch)

    def _read(self) -> Content:
        self._read_stamps = self._stamps()
        files = self._find_files()
        if files != self._files:
            self._files = files
            self._read_stamps = self._stamps()
        return self._read_content()

    def _stamps(self) -> list[tuple[int, ...]]:
        return [_stamp(path) for path in self._files]


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
