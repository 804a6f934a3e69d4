target: sin(3*x)
sampling: {distribution: grid, low: -1, high: 1, n: 16}
noise: 0.1
sweep:
  minimum_norm: [monomial, orthogonal]
  degree: [1, 3, 5, 7, 9, 11, 13, 14, 15, 16, 17, 19, 23, 31, 45, 63]
