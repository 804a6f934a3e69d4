name: advise
target: exp(x)
parameters:
  h: 1
center: 0
sampling:
  distribution: grid
  low: -h
  high: h
  n: 19
noise: 0.01
degree: 3
ridge: 0
loss: squared
seed: 0
