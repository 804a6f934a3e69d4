target: sin(3*x)
sampling: {distribution: grid, low: -1, high: 1, n: 12}
noise: 0.2
degree: 11
repeats: 100
sweep:
  ridge: [1e-8, 1e-6, 1e-4, 0.001, 0.01, 0.1, 1, 10, 100]
