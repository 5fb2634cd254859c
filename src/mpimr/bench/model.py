"""The TILE64 model of the share schemes: equations 8 to 22 of the paper.

The TILE64 is a processor whose 64 cores, or tiles, form an 8 x 8 mesh. Worker i is on the tile in row i // 8
and column i % 8. Contention on the mesh multiplies the time of its loads by p, and that of its stores by q.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import mpimr
from mpimr.bench import phoenix
from mpimr.bench.names import SHARES

TILES = 64


class Phase(NamedTuple):
    """One tile's seconds without contention, in the map phase (equation 9) or the reduce phase (10)."""

    read: float
    compute: float
    write: float


def contention(share: str, tile: int) -> tuple[int, int]:
    """Return p and q for a tile: equation 17 for master share, and 22 for worker share."""
    row, column = divmod(tile, 8)
    if share == "worker":
        factor = 2 ** (row + 1 if row <= 3 else 8 - row)
        return factor, factor
    p = 2 ** (row + 1) if column <= 2 else 3 ** (row + 1) * 2 ** (column - 3)
    q = 3 ** (row + 1) * 2**column
    return p, q


def phase_seconds(phase: Phase, share: str) -> list[float]:
    """Return a phase's time on 1 to 64 workers, whose throughputs add up (equations 15, 16 and 18 to 20)."""
    if not sum(phase):
        return [0.0] * TILES
    factors = (contention(share, tile) for tile in range(TILES))
    rates = (1 / (p * phase.read + phase.compute + q * phase.write) for p, q in factors)
    return [1 / total for total in accumulate(rates)]


def phases(worker: "mpimr.RankProfile") -> tuple[Phase, Phase]:
    """Return the map and the reduce phase, from the profile of a run on one worker under master share.

    Under that scheme every access to a pool is a copy, and is timed. A job without a shuffle has no reduce
    phase: the results of its maps count as the intermediate data.
    """
    spent = worker.seconds
    results = spent["output_write"] + spent["input_write"]  # returned, or kept for later rounds
    if not worker.handled["intermediate_write"]:
        return Phase(spent["input_read"], spent["map"] + spent["reduce"], results), Phase(0, 0, 0)
    return (
        Phase(spent["input_read"], spent["map"], spent["intermediate_write"]),
        Phase(spent["intermediate_read"], spent["reduce"], results),
    )


def predict(map_phase: Phase, reduce_phase: Phase) -> dict[str, Any]:
    """Return each scheme's times on 1 to 64 workers, and its speed-up over one tile alone (equation 8)."""
    alone = sum(map_phase) + sum(reduce_phase)
    curves = {}
    for share in SHARES:
        maps, reduces = phase_seconds(map_phase, share), phase_seconds(reduce_phase, share)
        speedup = [alone / (a + b) for a, b in zip(maps, reduces, strict=True)]
        curves[share] = {"map_seconds": maps, "reduce_seconds": reduces, "speedup": speedup}
    return curves


def study(settings: phoenix.PhoenixSettings, sizes: Sequence[str]) -> dict[str, Any] | None:
    """Profile each benchmark and predict. Returns the report, or ``None`` on all ranks but the first."""
    cases = []
    for size in sizes:
        for name, measured in (phoenix.measure(settings, size, "master", 1) or {}).items():
            worker = measured.profile.ranks[1]
            map_phase, reduce_phase = phases(worker)
            rates = {  # equations 11 and 12
                "map": worker.handled["input_read"] / sum(map_phase),
                "reduce": worker.handled["intermediate_read"] / sum(reduce_phase)
                if sum(reduce_phase)
                else None,
            }
            profile = {"map": map_phase._asdict(), "reduce": reduce_phase._asdict(), "throughput": rates}
            cases.append(
                {"benchmark": name, "size": size, "profile": profile, **predict(map_phase, reduce_phase)}
            )
    return {"workers": list(range(1, TILES + 1)), "predictions": cases} if cases else None
