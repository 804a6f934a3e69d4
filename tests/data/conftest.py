import pytest

from taylorfit.data import tables
from taylorfit.data.dataset import DataSpec
from taylorfit.data.reader import read_data


@pytest.fixture(params=["small", "large"])
def read(request, tmp_path, monkeypatch):
    if request.param == "large":  # polars then gets all but the first rows
        monkeypatch.setattr(tables, "SMALL_FILE", 0)
        monkeypatch.setattr(tables, "HEAD_ROWS", 4)
        monkeypatch.setattr(tables, "_LATER_HEAD_ROWS", 3)

    def read(content, **keys):
        (tmp_path / "d.csv").write_text(content)
        return read_data(DataSpec(tmp_path / "d.csv", **keys))

    return read
