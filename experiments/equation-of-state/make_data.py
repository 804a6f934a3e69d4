"""Write eleven energies from a Birch–Murnaghan curve, with noise of 0.2 meV."""

from pathlib import Path

import numpy as np

VOLUME, MODULUS, STIFFENING = 40.0, 100.0, 4.5  # Å³, GPa, and dB/dP
GIGAPASCALS = 160.2177  # in an eV/Å³

volumes = np.linspace(34, 47, 11)
strain = (VOLUME / volumes) ** (2 / 3) - 1
energies = 9 / 16 * VOLUME * MODULUS / GIGAPASCALS * (2 * strain**2 + (STIFFENING - 4) * strain**3) - 10
energies += 2e-4 * np.random.default_rng(1).standard_normal(len(volumes))
rows = np.column_stack([volumes, energies])
np.savetxt(Path(__file__).with_name("energies.csv"), rows, "%.6f", ",", header="V,E", comments="")
