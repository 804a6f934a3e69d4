data: energies.csv
degree: 3
center: min
derive:
  modulus: 160.2177*center*d2
  stiffening: -1 - center*d3/d2
