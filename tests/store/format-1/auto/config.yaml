name: auto
center: 0
data:
  file: DATA_FOLDER/points.csv
  x: x
  y: y
degree: auto
ridge: 0
loss: squared
seed: 0
