"""Train two small networks on exp, and store each one's gap table."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

import taylorfit

warnings.simplefilter("ignore", ConvergenceWarning)
x = np.linspace(-1, 1, 200)
# Plain descent ends at the same weights on every machine, which L-BFGS and Adam do not.
training = {"solver": "sgd", "learning_rate_init": 0.1, "alpha": 0, "max_iter": 3000, "n_iter_no_change": 3000}
for activation in ("tanh", "relu"):
    network = MLPRegressor(hidden_layer_sizes=16, activation=activation, random_state=0, **training)
    network.fit(x[:, None], np.exp(x))
    sampling = {"low": -1, "high": 1, "n": 200}
    taylorfit.run({"name": activation, "target": network.predict, "degree": 5, "sampling": sampling}, out="results")
