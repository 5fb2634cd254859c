"""Running one step on every host of a run."""

import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import mpimr
from mpimr.io.nodes import NodePath, this_host
from mpimr.staging.root import Copy, Folder, check_name, on_this_disk

# Transfers move about this much in a round.
ROUND_BYTES = 32 << 20


class Hosts:
    """A worker acts for each host; the driver does for its own, if no worker is there."""

    def __init__(self, mr: "mpimr.Driver", root: str | None, folder: str) -> None:
        self.note = mr.note
        self.folder = check_name(folder)
        self._remote = sorted(set(mr.hosts))
        self.names = sorted({*self._remote, this_host()})
        self._agents = mr.cache([NodePath(((host, "/"),)) for host in self._remote], quiet=True)
        self._place = root, self.folder, secrets.token_hex(8)
        self.all(Folder.exists)  # so that one host's refusal comes before another's change

    def all(self, step: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Return ``step(folder, *arguments)`` by host."""
        results = self._agents.map(partial(_act, self._place, step), arguments)
        return self._with_own(results, step, arguments)

    def each(self, step: Callable[..., Any], lists: Mapping[str, list[Any]]) -> dict[str, Any]:
        """The same, with a list for each host as the argument."""
        items = [(lists.get(host, []),) for host in self._remote]
        results = self._agents.map(partial(_act, self._place, step), scatter=items)
        return self._with_own(results, step, (lists.get(this_host(), []),))

    def here(self) -> Folder:
        """The folder on the driver's host."""
        return Folder(*self._place)

    def require_folder(self) -> None:
        if not any(self.all(Folder.exists).values()):
            raise mpimr.InputError(f"{self.folder}: no such folder on {', '.join(self.names)}")

    def versions(self, sound_only: bool) -> list[tuple[str, dict[str, Copy]]]:
        """Each file's name, with its copies by host. Files of one name that differ are listed apart."""
        self.require_folder()
        alike: dict[tuple[str, str], dict[str, Copy]] = {}
        damaged = []
        for host, files in self.all(Folder.survey).items():
            for name, copy in files.items():
                if copy.damaged:
                    damaged.append((host, name, copy.recorded))
                if not (copy.damaged and sound_only):
                    alike.setdefault((name, copy.checksum), {})[host] = copy
        for host, name, recorded in damaged:
            problem = f"{self.folder}/{name} on {host} has changed since it was put"
            if sound_only and (name, recorded) not in alike:
                raise mpimr.InputError(f"{problem}, and no sound copy is left; put it again with --force")
            self.note(f"warning: {problem}" + ", and is left out; put it again with --force" * sound_only)
        if not alike:
            raise mpimr.InputError(f"{self.folder}: the folder holds no files on any host")
        return [(name, copies) for (name, _), copies in sorted(alike.items(), key=lambda item: item[0][0])]

    def _with_own(self, results: list[Any], step: Callable[..., Any], arguments: Any) -> dict[str, Any]:
        by_host = dict(zip(self._remote, results, strict=True))
        if this_host() not in by_host:
            by_host[this_host()] = _act(self._place, step, None, arguments)
        return dict(sorted(by_host.items()))


def _act(place: tuple[str | None, str, str], step: Callable[..., Any], _: Any, arguments: Any) -> Any:
    with on_this_disk():
        return step(Folder(*place), *arguments)
