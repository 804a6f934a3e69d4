name: variables
target: exp(x)*cos(y)
center:
  x: 0
  y: 1
sampling:
  n: 40
  variables:
    x: {}
    y: {}
noise: 0
degree: 2
ridge: 0
loss: squared
seed: 0
