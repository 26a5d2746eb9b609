"""All that the kernels know about a CPU."""

import os
from dataclasses import dataclass
from functools import cache

from tightknit.runtime.checks import check_choice

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    """The sizes that suit one family of CPUs.

    Every row gives right results on every CPU, since LLVM splits vectors that are too wide.
    """

    name: str
    feature: str  # LLVM's name for what a CPU must have
    vector_bytes: int
    # tile_rows[v - 1] is the height of a register tile that is v vectors wide. A tile needs a
    # register for each of its vectors, v more for a row of B, and one for an entry of A.
    tile_rows: tuple[int, ...]
    panel_bytes: int  # how much of B stays in the first-level cache while tiles pass over it
    skipping_depth: int  # the rows of B in a panel of `skipping.py`, at most 64


# The first row that the CPU supports is used.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512", "+avx512f", 64, (8, 8, 8, 6), 32768, 48),
        Target("avx2", "+avx2", 32, (8, 6), 16384, 64),
        Target("neon", "+neon", 16, (8, 8, 6, 5), 32768, 64),
        Target("generic", "", 16, (8, 4), 16384, 64),
    )
}


@cache
def cpu_features() -> tuple[str, ...]:
    """What Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can narrow."""
    from tightknit.kernels.locking import using_numba

    with using_numba():
        from numba.core.registry import cpu_target

        triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    # Every 64-bit ARM CPU has NEON, but LLVM lists no features on macOS.
    implied = ["+neon"] if triple.startswith(("aarch64", "arm64")) else []
    return (triple, name, *features.split(","), *implied, "")


def current_target() -> Target:
    if forced := os.environ.get("TIGHTKNIT_TARGET"):
        return TARGETS[check_choice("TIGHTKNIT_TARGET", forced, TARGETS)]
    return next(target for target in TARGETS.values() if target.feature in cpu_features())


def has_bfloat16(target: Target) -> bool:
    return target.name == "avx512" and "+avx512bf16" in cpu_features()


def bfloat16_is_quicker() -> bool:
    """Intel's cores have the instruction too, but a fit took 1.5 times as long with it."""
    return cpu_features()[1].startswith("znver")
