title: Headline
defaults: {runs: 3}
workloads:
  first_run:
    about: 1,000 half-normal points, degree 2
    config: &first {target: exp(x), sampling: {distribution: half_normal, n: 1000}, degree: 2}
    peers: [fits.sklearn]
    faster: 5
  through_make:
    about: the same by `make run`
    command: [make]
    config: *first
    seconds: 1
  large_fit:
    about: 2e7 points, degree 10
    config: {target: exp(x), sampling: {n: 20_000_000}, degree: 10}
    peers: [fits.polynomial_fit]
    faster: 15
    megabytes: 200
  many_fits:
    about: 10,000 noisy samples, degrees 1 to 10
    config: {target: exp(x), sampling: {n: 1000}, noise: 0.01, repeats: 10_000, sweep: {degree: {from: 1, to: 10}}}
    peers: [fits.polyfit]
    runs: 2
    faster: 5
  descent_rates:
    about: 32 rates, 20,000 steps, 5,000 points
    config:
      target: exp(x)
      sampling: {n: 5000}
      degree: 8
      optimizer: {name: gd, steps: 20_000}
      sweep: {optimizer.learning_rate: {from: 0.001, to: 0.1, count: 32}}
    peers: [descents.jax_rates]
    reference: iterate
    faster: 5
  stochastic:
    about: 5e6 single-sample steps
    config:
      target: exp(x)
      sampling: {n: 100_000}
      degree: 5
      optimizer: {name: gd, learning_rate: 0.01, batch_size: 1, epochs: 50}
    peers: [fits.sgd_regressor]
    faster: 2
  large_file:
    about: a CSV file of 5e6 rows, degree 10
    config: {data: rows.csv, degree: 10}
    rows: 5_000_000
    peers: [fits.polynomial_fit]
    faster: 3
    megabytes: 400
  steps_1e3:
    about: 300,000 full-batch steps, 1,000 points
    config: &steps
      {target: exp(x), sampling: {n: 1000}, degree: 4, optimizer: {name: gd, learning_rate: 0.3, steps: 300_000}}
  steps_1e6:
    about: the same on 1e6 points
    config: {<<: *steps, sampling: {n: 1_000_000}}
    growth: {of: steps_1e3, most: {in_process: 1.25}}
  five_inputs:
    about: a linear model, 5,000 points, 1,000 steps
    config:
      target: 5 + 2*x0 + x1 + 3*x2 + 0.5*x3 + 1.5*x4
      sampling:
        n: 5000
        distribution: normal
        variables: {x0: {mean: 2}, x1: {mean: 1}, x2: {mean: -1}, x3: {mean: -2}, x4: {mean: 0.5}}
      noise: 1
      degree: 1
      optimizer: {name: gd, learning_rate: 0.01, steps: 1000}
    peers: [descents.autograd_loop]
    reference: iterate
    engine_faster: 10
  cells_1e4:
    about: 1,000 noise levels by 10 degrees
    config: &cells
      target: exp(x)
      sampling: {n: 1000}
      sweep: {noise: {from: 0.001, to: 1, count: 1000}, degree: {from: 1, to: 10}}
    peers: [fits.polyfit]
    runs: 1
    keeps_up: true
  cells_1e5:
    about: 10,000 noise levels by 10 degrees
    config: {<<: *cells, sweep: {noise: {from: 0.001, to: 1, count: 10_000}, degree: {from: 1, to: 10}}}
    runs: 1
    megabytes: 500
    growth: {of: cells_1e4, most: {seconds: 11}}
  advise:
    about: its own degrees and windows, random points
    command: [advise, --term=1]
    config: {target: exp(-x)*sin(3*x), noise: 0.01}
    reference: null
    seconds: 1
  minimax:
    about: degree 10 on an interval
    config: {target: exp(x), sampling: {low: -1, high: 1, n: inf}, degree: 10, loss: max}
    peers: [limits.linprog]
    reference: minimax
    seconds: 1
  series:
    about: exp(sin x) about 1, order 30
    command: [series, --format=json]
    config: {expression: exp(sin(x)), order: 30, center: 1}
    peers: [series.mpmath]
    reference: series
    faster_in_process: 10
