"""Fits to a sample."""

import numpy as np

from peers.problems import axis, design, each_fit, function, samples


@each_fit
def polyfit(cell, x, y):
    return np.polyfit(x[0], y, cell["degree"])[::-1]


@each_fit
def polynomial_fit(cell, x, y):
    return np.polynomial.Polynomial.fit(x[0], y, cell["degree"]).convert().coef


@each_fit
def lstsq(cell, x, y):
    return np.linalg.lstsq(design(x, cell["degree"]), y)[0]


def ridge_path(config):
    """The normal equations, formed once for each sample and solved for each ridge."""
    ridges, penalty = axis(config["sweep"]["ridge"]), np.diag([0.0] + [1.0] * config["degree"])
    fits = []
    for x, y in samples(config):
        matrix = design(x, config["degree"])
        gram, products = matrix.T @ matrix, matrix.T @ y
        fits.append([np.linalg.solve(gram + ridge * penalty, products) for ridge in ridges])
    return np.mean(fits, axis=0).tolist()


@each_fit
def mpmath(cell, x, y):
    """The normal equations, with three digits for each degree."""
    import mpmath as mp

    size = cell["degree"] + 1
    with mp.workdps(20 + 3 * size):
        points = [mp.mpf(value) for value in x[0].tolist()]
        labels = list(map(function(cell["target"], ["x"], mp), points))
        power, moments, products = [1] * len(points), [], []
        for order in range(2 * size - 1):
            moments.append(mp.fsum(power))
            if order < size:
                products.append(mp.fdot(power, labels))
            power = [a * b for a, b in zip(power, points, strict=True)]
        return [float(value) for value in mp.lu_solve([moments[k : k + size] for k in range(size)], products)]


def _estimate(model, cell, x, y):
    model.fit(design(x, cell["degree"])[:, 1:], y)
    return np.append(model.intercept_, model.coef_)


@each_fit
def sklearn(cell, x, y):
    from sklearn import linear_model

    if cell.get("loss") == "absolute":
        return _estimate(linear_model.QuantileRegressor(alpha=0), cell, x, y)
    model = linear_model.Ridge(cell["ridge"]) if "ridge" in cell else linear_model.LinearRegression()
    return _estimate(model, cell, x, y)


@each_fit
def sgd_regressor(cell, x, y):
    from sklearn.linear_model import SGDRegressor

    rate, epochs = (cell["optimizer"][key] for key in ("learning_rate", "epochs"))
    # Its loss is half the squared error, so it takes the same steps at twice the rate.
    model = SGDRegressor(eta0=2 * rate, max_iter=epochs, learning_rate="constant", penalty=None, tol=None)
    return _estimate(model, cell, x, y)


@each_fit
def scipy_huber(cell, x, y):
    from scipy.optimize import least_squares

    matrix = design(x, cell["degree"])
    options = {"loss": "huber", "f_scale": cell["huber_delta"], "ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
    return least_squares(lambda c: matrix @ c - y, np.linalg.lstsq(matrix, y)[0], lambda _: matrix, **options).x


@each_fit
def scipy_log_cosh(cell, x, y):
    from scipy.optimize import minimize

    matrix = design(x, cell["degree"])

    def loss(c):
        r = matrix @ c - y
        return np.log(np.cosh(r)).mean(), np.tanh(r) @ matrix / len(y)

    return minimize(loss, np.linalg.lstsq(matrix, y)[0], jac=True, method="BFGS", options={"gtol": 1e-12}).x


def minimax_program(x, y, degree):
    """Minimise t subject to |p(x) − y| ≤ t."""
    from scipy.optimize import linprog

    matrix, ones = design(x, degree), np.ones((len(y), 1))
    cost = np.append(np.zeros(matrix.shape[1]), 1)
    sides = np.block([[matrix, -ones], [-matrix, -ones]])
    tightest = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    return linprog(cost, sides, np.append(y, -y), bounds=(None, None), options=tightest).x[:-1]


@each_fit
def linprog(cell, x, y):
    return minimax_program(x, y, cell["degree"])
