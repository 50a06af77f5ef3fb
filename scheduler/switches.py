"""What the operator sets on a running detector: the mode, replica counts and adopted engines.

A switch outlasts restarts. It records the setting that it overrode, so an edit of that shows.
"""

import msgspec

from scheduler.store import Store
from serving_hooks.wire import Mode

_TABLE, _ADOPTED = "switches", "adopted stores"
_EDITED = ""
"""Replaces the overridden setting once that is edited, so that editing it back revives nothing."""


class Switches:
    def __init__(self, store: Store) -> None:
        self._store = store
        rows = store.load(_TABLE).items()
        self._rows = {name: msgspec.json.decode(row, type=tuple[str, str]) for name, row in rows}
        self.store_id = store.secret("id")[:16]
        self._adopted = set(store.load(_ADOPTED))

    def set(self, name: str, value: object, setting: object) -> None:
        self._rows[name] = (str(value), str(setting))
        self._store.save(_TABLE, {name: msgspec.json.encode(self._rows[name])})

    def mode(self, setting: Mode) -> Mode:
        """After an edit of the setting, the stricter of the two holds."""
        value, is_current = self._get("mode", setting)
        return Mode(value) if is_current else setting.or_stricter(Mode(value))

    def replicas(self, tier: int, setting: int) -> int:
        value, is_current = self._get(f"tier{tier}", setting)
        return int(value) if is_current else setting

    def may_command(self, store_id: str) -> bool:
        """Whether an engine that last obeyed this store is to obey this detector."""
        return store_id in ("", self.store_id) or store_id in self._adopted

    def adopt(self, store_id: str) -> None:
        self._adopted.add(store_id)
        self._store.save(_ADOPTED, {store_id: b""})

    def _get(self, name: str, setting: object) -> tuple[str, bool]:
        """A switch's value, and whether the setting has stayed as it was then."""
        value, overridden = self._rows.get(name, (str(setting), str(setting)))
        if overridden not in (str(setting), _EDITED):
            self.set(name, value, _EDITED)
        return value, overridden == str(setting)
