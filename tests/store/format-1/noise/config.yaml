name: noise
target: exp(x)
center: 0.5
sampling:
  distribution: normal
  std: 0.5
  n: 30
noise: 0.05
degree: 2
ridge: 0
loss: squared
seed: 3
