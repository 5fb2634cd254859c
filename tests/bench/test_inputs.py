import numpy as np
import pytest
from PIL import Image

from mpimr.bench.inputs import ensure_input
from mpimr.bench.names import BENCHMARKS


def content(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_seed_decides(tmp_path, name):
    first, again, other = (content(ensure_input(tmp_path / f"{n}", name, "tiny", n // 2)) for n in range(3))
    assert first == again != other


def test_the_small_sizes_are_the_papers(tmp_path):
    sizes = {
        "wordcount": 10e6,
        "histogram": 100e6,
        "reverse-index": 250e3,
        "string-match": 50e6,
        "linreg": 50e6,
    }
    for name, size in sizes.items():
        files = ensure_input(tmp_path, name, "small").rglob("*.*")
        assert sum(path.stat().st_size for path in files) == pytest.approx(size, rel=0.01)
    for name, shape in {"pca": (100, 100), "kmeans": (100_000, 3), "matmul": (300, 300)}.items():
        assert {np.load(path).shape for path in ensure_input(tmp_path, name, "small").iterdir()} == {shape}
    with Image.open(ensure_input(tmp_path, "histogram", "tiny") / "image.bmp") as image:
        assert sum(image.histogram()) == 3 * image.width * image.height
