data: {file: values.csv, covariance: covariance.csv}
sweep: {degree: [1, 2, 3]}
