name: advise
target: exp(x)
center: 0
sampling:
  distribution: grid
  low: -h
  high: h
  n: 21
noise: 0.01
ridge: 0
loss: squared
seed: 0
sweep:
  degree: [1, 3]
  parameters.h: [0.25, 1]
