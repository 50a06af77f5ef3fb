"""Reloads the rules when asked, or when one of their files changes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from configs.yaml_file import FileError
from tiers.rules.rule_set import RuleSet, source_files
from tiers.settings import RuleSettings

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.15
_POLLS_PER_RETRY = 30


class Reloader:
    def __init__(self, settings: RuleSettings) -> None:
        self.error: str | None = None
        """Why the last reload was refused, until one succeeds."""
        self._settings = settings
        self._lock = asyncio.Lock()
        self._files = list(settings.files)
        self.rules = self._read()

    async def reload(self, switch: Callable[[RuleSet], Awaitable[None]]) -> bool:
        """Whether the rules changed. On `FileError` the old ones stay."""
        async with self._lock:
            try:
                rules = await asyncio.to_thread(self._read)
            except FileError as error:
                if str(error) != self.error:
                    logger.error("New rules were refused", extra={"cause": str(error)})
                self.error = str(error)
                raise
            self.error = None
            if is_new := rules.version != self.rules.version:
                await switch(rules)
                self.rules = rules
                logger.info("New rules are in force", extra={"version": rules.version})
            return is_new

    async def watch(self, switch: Callable[[RuleSet], Awaitable[None]]) -> None:
        """Polls, because file events miss a ConfigMap's symlink swap and network file systems."""
        seen, num_polls = self._stamps(), 0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            previous, seen, num_polls = seen, self._stamps(), num_polls + 1
            # A file that is still changing is half written. A refused set may lack a new file.
            has_changed = seen == previous != self._read_stamps
            if has_changed or (self.error and num_polls % _POLLS_PER_RETRY == 0):
                try:
                    await self.reload(switch)
                except FileError:
                    continue

    def _read(self) -> RuleSet:
        self._read_stamps = self._stamps()
        files = source_files(self._settings)
        if files != self._files:
            self._files = files
            self._read_stamps = self._stamps()
        return RuleSet.load(self._settings)

    def _stamps(self) -> list[tuple[int, ...]]:
        return [_stamp(path) for path in self._files]


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
