name: descent-fit
target: exp(x)
center: 0
sampling:
  distribution: uniform
  n: 20
noise: 0
degree: 1
ridge: 0
loss: squared
optimizer:
  name: gd
  learning_rate: 0.3
  steps: 5
seed: 0
