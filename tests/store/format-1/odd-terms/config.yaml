name: odd-terms
target: sin(x)
center: 0
sampling:
  distribution: grid
  n: 21
noise: 0
degree: 5
terms: odd
ridge: 0
loss: squared
seed: 0
