"""The setting `costs`: what each of a binary classifier's two kinds of mistake costs."""

from collections.abc import Mapping
from typing import Any

from tightknit.runtime.checks import check_number, refuse_setting
from tightknit.runtime.diagnostics import suggestion
from tightknit.runtime.settings import listed

MISTAKES = "false_positive", "false_negative"

Costs = tuple[float, ...]  # in the order of `MISTAKES`


def check_costs(name: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping) or value.keys() != set(MISTAKES):
        unknown = (
            [key for key in value if key not in MISTAKES] if isinstance(value, Mapping) else []
        )
        hint = suggestion(unknown[0], MISTAKES) if unknown else ""
        refuse_setting(name, "give the costs of a false_positive and a false_negative", value, hint)
    return {key: check_number(f"each of {name}", value[key]) for key in MISTAKES}


def parse_costs(text: str) -> dict[str, float]:
    def pair(part: str) -> tuple[str, float]:
        mistake, cost = part.split("=")
        return mistake.strip().replace("-", "_"), float(cost)

    pairs = listed(pair, "false_positive=1,false_negative=20")(text)
    if len(costs := dict(pairs)) < len(pairs):
        raise ValueError(f"a mistake is named twice in {text!r}.")
    return costs


def break_even(costs: Costs) -> float:
    """Return the probability at which flagging a row and passing it cost the same on average.

    For calibrated probabilities, no other threshold costs less (Elkan, 2001).
    """
    false_positive, false_negative = costs
    return false_positive / (false_positive + false_negative)
