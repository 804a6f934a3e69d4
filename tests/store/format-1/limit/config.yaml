name: limit
target: exp(x)
center: 0
sampling:
  distribution: half_normal
  n: inf
noise: 0
degree: 2
ridge: 0
loss: squared
seed: 0
