target: sin(2*pi*x)
sampling: {distribution: grid, low: 0, high: 1, n: 15}
noise: 0.2
repeats: 200
sweep:
  degree: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
