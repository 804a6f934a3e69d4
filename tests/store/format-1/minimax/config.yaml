name: minimax
target: exp(x)
center: 0
sampling:
  distribution: uniform
  n: inf
noise: 0
degree: 2
ridge: 0
loss: max
seed: 0
