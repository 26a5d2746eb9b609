"""Sizes past which input is refused before any memory is taken for it."""

LIMITS = {
    "columns": 10_000_000,
    "classes": 100_000,
    "categories in one column": 10_000_000,
    "parameters in one network": 1_000_000_000,
    "members": 1000,
}


def check_limit(things: str, count: int, advice: str = "") -> None:
    if count > LIMITS[things]:
        raise ValueError(
            f"There are {count:,} {things}, and the limit is {LIMITS[things]:,}. {advice}".rstrip()
        )
