"""Settings that the operator changes on a running detector: the mode and the replica counts.

A switch outlasts restarts, until the setting that it overrode is itself edited.
"""

import msgspec

from scheduler.store import Store
from serving_hooks.wire import Mode

_TABLE = "switches"


class Switches:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows = {
            name: msgspec.json.decode(row, type=tuple[str, str])
            for name, row in store.load(_TABLE).items()
        }

    def set(self, name: str, value: object, setting: object) -> None:
        self._rows[name] = (str(value), str(setting))
        self._store.save(_TABLE, {name: msgspec.json.encode(self._rows[name])})

    def mode(self, setting: Mode) -> Mode:
        """An edit of the settings can make the mode stricter, and never undoes a kill switch."""
        value, overridden = self._rows.get("mode", (setting, setting))
        return Mode(value) if overridden == setting else setting.or_stricter(Mode(value))

    def replicas(self, tier: int, setting: int) -> int:
        value, overridden = self._rows.get(f"tier{tier}", (setting, ""))
        return int(value) if overridden == str(setting) else setting
