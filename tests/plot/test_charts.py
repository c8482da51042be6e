import pytest
from matplotlib.figure import Figure

from tutlib import plot


@pytest.mark.parametrize(
    ("smooth", "x", "y"),
    [(0, [1, 2, 3, 4], [0, 3, 6, 3]), (3, [2, 3], [3, 4]), (50, [3], [3])],
)
def test_lines_draws_centered_moving_average(smooth, x, y):
    ax = Figure().subplots()
    plot.lines({"": [0.0, 3.0, 6.0, 3.0]}, "", "step", "loss", smooth=smooth, ax=ax)
    assert ax.lines[0].get_xdata().tolist() == x
    assert ax.lines[0].get_ydata().tolist() == pytest.approx(y)
