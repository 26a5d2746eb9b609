"""A search for cliffs in the time of `predict_proba` on adult: over batch sizes, and a new label.

python benchmarks/latency.py FOLDER
"""

import argparse
import timeit
import warnings
from functools import partial
from pathlib import Path

from harness import describe_machine, print_table
from suite import read_split

from tightknit import Classifier

# Each pair lies on the two sides of a change of method, or of a former one.
PAIRS = (16, 17), (19, 20), (192, 193), (512, 513)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    adult = read_split(parser.parse_args().folder, "adult")
    warnings.simplefilter("ignore")
    predict = Classifier(n_jobs=1, random_state=0).fit(adult.X, adult.y).predict_proba
    X = adult.X_test.dropna()
    cases = {"an unseen label, over a known one": (X[:1], X[:1].assign(occupation="Astronaut"))}
    cases |= {f"{more} rows, over {fewer}": (X[:fewer], X[:more]) for fewer, more in PAIRS}

    def cells(pair: tuple) -> list[str]:
        rounds = [[timeit.timeit(partial(predict, x), number=10) for x in pair] for _ in range(20)]
        first, second = map(min, zip(*rounds, strict=True))
        return [f"{100 * second:.2f}", f"{second / first:.2f}"]

    rows = [
        [name, *cells(frames), *cells([frame.to_dict("records") for frame in frames])]
        for name, frames in cases.items()
    ]
    print(describe_machine(1))
    print_table(["input", "as a frame, ms", "ratio", "as dictionaries, ms", "ratio"], rows)


if __name__ == "__main__":
    main()
