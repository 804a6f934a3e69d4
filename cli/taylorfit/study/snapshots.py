"""The polynomial at some steps of a traced descent, which the report's slider moves through."""

import numpy as np

from taylorfit.analysis.chain import Chain
from taylorfit.config.cells import Cell
from taylorfit.polynomial.batch import Polynomials
from taylorfit.polynomial.fit import Fit
from taylorfit.study.facts import term_names
from taylorfit.study.scores import Columns, row_keys, term_columns


def snapshot_rows(chain: Chain, cell: Cell, number: int, slot: int) -> Columns | None:
    """A row for each kept step's each term up to the degree, so that `chebyshev` is the whole polynomial."""
    solution, model = chain.solution, chain.model
    if solution.history is None or solution.history.snapshots is None or solution.frame is None:
        return None
    steps, coefficients = solution.history.snapshots
    fits = model.whole(Fit.of(Polynomials.in_frame(solution.frame, coefficients), model.terms, chain.fitted.box))
    terms = model.all_terms.completed
    powers = np.zeros((len(steps), terms.count))
    powers[:, model.all_terms.places] = fits.coefficients().cleaned()
    return row_keys([number], powers.size, slot, chain.optimizer.label) | {
        "step": np.repeat(steps, terms.count).astype(float),
        **term_columns(terms, term_names(terms, cell.variables, cell.center), len(steps)),
        "fitted": powers.ravel(),
        "chebyshev": fits.chebyshev().ravel(),
    }
