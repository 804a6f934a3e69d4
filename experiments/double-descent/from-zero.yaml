target: sin(3*x)
sampling: {distribution: grid, low: -1, high: 1, n: 6}
degree: 15
minimum_norm: orthogonal
optimizer:
  - closed_form
  - {name: gd, label: on Legendre, basis: orthogonal, learning_rate: 0.01, tolerance: 1e-12}
  - {name: gd, label: on powers, basis: monomial, learning_rate: 0.15, tolerance: 1e-12}
