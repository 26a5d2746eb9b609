"""Times with a zone are written to CSV as their local time and its offset."""

import pandas as pd
import pyarrow as pa
import pytest

from tightknit.files.writing import csv_chunks


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris", "America/St_Johns", "+05:45"])
def test_they_are_the_moments_and_clocks_that_pandas_gives(zone, unit):
    times = pd.date_range("1969-03-01", periods=300, freq="1777h", tz="UTC").tz_convert(zone)
    ticks = [*times.as_unit(unit).asi8.tolist(), None]
    table = pa.table({"at": pa.array(ticks, pa.timestamp(unit, zone))})
    _, *lines, gap = "".join(csv_chunks([table])).splitlines()
    assert gap == '""' and (pd.to_datetime(lines, utc=True) == times).all()
    assert [line[:19] for line in lines] == list(times.strftime("%Y-%m-%d %H:%M:%S"))
