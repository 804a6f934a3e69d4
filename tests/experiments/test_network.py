"""The claims in the network study's prose."""

import pytest


def test_a_network_learns_the_first_coefficients_alone(results):
    smooth, straight = (results("network")[name].coefficients["taylor"] for name in ("tanh", "relu"))
    assert smooth[:3] == pytest.approx([1, 1, 1 / 2], rel=0.05)
    assert smooth[3] != pytest.approx(1 / 6, rel=0.2)
    assert straight == pytest.approx([1, 1, 0, 0, 0, 0], rel=0.05)
