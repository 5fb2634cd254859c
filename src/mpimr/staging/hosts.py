"""Running one step on every host of a run."""

import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import mpimr
from mpimr.io.nodes import NodePath, this_host
from mpimr.staging.root import FileCopy, StagedFolder, check_name, errors_naming_host

# Transfers move about this much in a round.
ROUND_BYTES = 32 << 20
CHUNK_OVERHEAD_BYTES = 1000  # counted for each chunk, so that a round of tiny files is bounded too


class HostGroup:
    """All the hosts of a run, on which it calls steps: methods of the ``StagedFolder`` of one name.

    One worker acts for each host. The driver acts for its own host, if no worker is there.
    """

    def __init__(self, mr: "mpimr.Driver", root: str | None, folder: str) -> None:
        self.note, self.warn = mr.note, mr.warn
        self.folder = check_name(folder)
        self._worker_hosts = sorted(set(mr.hosts))
        self.names = sorted({*self._worker_hosts, this_host()})
        # A partition whose path is on one host only is always placed there.
        self._one_per_host = mr.cache([NodePath(((host, "/"),)) for host in self._worker_hosts], quiet=True)
        self._folder_arguments = root, self.folder, secrets.token_hex(8)
        self.on_all(StagedFolder.exists)  # so that a bad root is refused before any host is changed

    def on_all(self, step: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Call ``step(folder, *arguments)`` on every host, and return the results by host."""
        results = self._one_per_host.map(partial(_run_step, self._folder_arguments, step), arguments)
        return self._add_driver_result(results, step, arguments)

    def on_each(self, step: Callable[..., Any], lists: Mapping[str, list[Any]]) -> dict[str, Any]:
        """Call ``step(folder, lists[host])`` on every host, and return the results by host."""
        items = [(lists.get(host, []),) for host in self._worker_hosts]
        results = self._one_per_host.map(partial(_run_step, self._folder_arguments, step), scatter=items)
        return self._add_driver_result(results, step, (lists.get(this_host(), []),))

    def on_driver(self) -> StagedFolder:
        """Return the folder on the driver's host."""
        return StagedFolder(*self._folder_arguments)

    def require_folder(self) -> None:
        if not any(self.on_all(StagedFolder.exists).values()):
            raise mpimr.InputError(f"{self.folder}: no such folder on {', '.join(self.names)}")

    def versions(self, intact_only: bool) -> list[tuple[str, dict[str, FileCopy]]]:
        """Return each file's name, with its copies by host. Files of one name that differ are listed apart.

        A copy that was modified after it was put gives a warning. With ``intact_only`` it is left out, and it
        is an error if no intact copy remains.
        """
        self.require_folder()
        by_content: dict[tuple[str, str], dict[str, FileCopy]] = {}
        modified = []
        for host, files in self.on_all(StagedFolder.list_files).items():
            for name, copy in files.items():
                if copy.is_modified:
                    modified.append((host, name, copy.recorded_checksum))
                if not (copy.is_modified and intact_only):
                    by_content.setdefault((name, copy.checksum), {})[host] = copy
        for host, name, recorded_checksum in modified:
            problem = f"{self.folder}/{name} on {host} has changed since it was put"
            if intact_only and (name, recorded_checksum) not in by_content:
                raise mpimr.InputError(f"{problem}, and no intact copy is left; put it again with --force")
            self.warn(f"{problem}, and is left out; put it again with --force" if intact_only else problem)
        if not by_content:
            raise mpimr.InputError(f"{self.folder}: the folder holds no files on any host")
        return [
            (name, copies) for (name, _), copies in sorted(by_content.items(), key=lambda item: item[0][0])
        ]

    def _add_driver_result(
        self, results: list[Any], step: Callable[..., Any], arguments: Any
    ) -> dict[str, Any]:
        by_host = dict(zip(self._worker_hosts, results, strict=True))
        if this_host() not in by_host:
            by_host[this_host()] = _run_step(self._folder_arguments, step, None, arguments)
        return dict(sorted(by_host.items()))


def _run_step(
    folder_arguments: tuple[str | None, str, str], step: Callable[..., Any], _: Any, arguments: Any
) -> Any:
    with errors_naming_host():
        return step(StagedFolder(*folder_arguments), *arguments)
