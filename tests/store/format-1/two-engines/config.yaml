name: format-1
target: exp(x)
center: 0
sampling:
  distribution: uniform
  n: inf
noise: 0
ridge: 0
loss: squared
optimizer:
- closed_form
- name: gd
  learning_rate: 0.5
  steps: 3
seed: 0
sweep:
  degree: [1, 2]
