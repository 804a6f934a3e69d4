"""Write exp(−x/6) at six noise levels, with errors that neighbours share, and their covariance."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent

levels = np.linspace(1, 3.5, 6)
covariance = 0.002**2 * 0.7 ** np.abs(np.subtract.outer(range(6), range(6)))
values = np.exp(-levels / 6) + np.linalg.cholesky(covariance) @ np.random.default_rng(1).standard_normal(6)
np.savetxt(HERE / "values.csv", np.column_stack([levels, values]), "%.6f", ",", header="level,value", comments="")
np.savetxt(HERE / "covariance.csv", covariance, "%.10e", ",")
