"""Write 25 standards of a sensor that saturates, with noise 0.002 and one misread value."""

from pathlib import Path

import numpy as np

doses = np.linspace(0, 6, 25)
signals = doses / (4 + doses) + 0.002 * np.random.default_rng(1).standard_normal(len(doses))
signals[9] += 0.06
rows = np.column_stack([doses, signals])
np.savetxt(Path(__file__).with_name("standards.csv"), rows, "%.5f", ",", header="dose,signal", comments="")
