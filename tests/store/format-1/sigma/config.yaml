name: sigma
target: exp(x)
center: 0
data:
  file: DATA_FOLDER/points.csv
  x: x
  y: y
  sigma: s
degree: 3
ridge: 0
loss: squared
seed: 0
