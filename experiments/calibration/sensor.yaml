data: standards.csv
degree: 2
