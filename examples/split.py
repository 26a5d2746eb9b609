"""Set aside every fourth row of a CSV file, so that a model can be scored on new rows.

python examples/split.py TABLE.csv TRAINING.csv NEW.csv
"""

import sys
from pathlib import Path

table, training, new = map(Path, sys.argv[1:])
header, *rows = table.read_text("utf-8").splitlines(keepends=True)
training.write_text(header + "".join(row for i, row in enumerate(rows) if i % 4), "utf-8")
new.write_text(header + "".join(rows[::4]), "utf-8")
