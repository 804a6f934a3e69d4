name: repeats
target: exp(x)
center: 0
sampling:
  distribution: uniform
  n: 20
noise: 0.01
ridge: 0
loss: squared
seed: 0
repeats: 5
sweep:
  degree: [1, 2]
