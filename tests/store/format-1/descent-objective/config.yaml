name: descent-objective
objective: (1 - x)^2 + 10*(y - x^2)^2
start:
  x: -1
  y: 1
optimizer:
  name: gd
  learning_rate: 0.02
  steps: 5
seed: 0
