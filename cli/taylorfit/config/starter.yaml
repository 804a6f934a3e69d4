# Run it with: taylorfit run FILE      Every key: taylorfit schema
target: exp(x)            # the function to fit and to expand
center: 0                 # coefficients are of powers of (x - center)

sampling:
  distribution: uniform   # or grid, chebyshev, sobol, normal, half_normal, exponential, laplace, beta
  low: -1                 # any number may be an expression, such as -pi/2
  high: 1
  n: 1000                 # inf fits the distribution itself

noise: 0                  # standard deviation of Gaussian noise on the labels
degree: 2
seed: 0

# Compare engines on the same sample. The default is the exact answer, closed_form.
# optimizer:
#   - closed_form
#   - {name: gd, learning_rate: 0.1, steps: 100}

# Draw many samples, to see how far the coefficients scatter.
# repeats: 200

# Run every combination of these values.
# sweep:
#   degree: {from: 1, to: 5}
#   sampling.n: [100, 10000]

# The other keys, which `taylorfit schema` describes:
# - the run: name, parameters
# - the model: terms, fixed, weight, ridge, minimum_norm, loss, huber_delta
# - approximations: accuracy, precision
# - estimates: derive, level
# - under sampling: step, mean, std, scale, a, b, variables
# - under data, in place of sampling: file, x, y, where, by, table, sigma, covariance, systematic,
#     separator, decimal, encoding, sheet
# - under optimizer: label, epochs, batch_size, tolerance, momentum, schedule, init, basis, gradient,
#     estimator, options
# - in a range: count, step, log
# - for `taylorfit descent`, in place of a fit: objective, start
