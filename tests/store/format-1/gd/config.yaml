name: gd
target: exp(x)
center: 0
sampling:
  distribution: uniform
  n: 20
noise: 0
degree: 2
ridge: 0
loss: squared
optimizer:
  name: gd
  learning_rate: 0.5
  steps: 8
  init: normal
seed: 0
