title: Sweeps, tables and scaling
defaults: {keeps_up: true}
workloads:
  repeats:
    about: 10,000 samples of 200 normal points, degree 5
    config: &repeats
      {target: sin(x + 1), sampling: {distribution: normal, n: 200}, noise: 0.1, degree: 5, repeats: 10_000}
    <<: &loop {peers: [fits.polyfit]}
  repeats_heavy_tails:
    about: 10,000 samples of 200 exponential points, degree 8
    config: {<<: *repeats, target: log1p(x), sampling: {distribution: exponential, n: 200}, degree: 8}
    reference: in_balls
    <<: *loop
  repeats_kink:
    about: 10,000 samples of 200 Laplace points, degree 5
    config: {<<: *repeats, target: abs(x), sampling: {distribution: laplace, n: 200}}
    <<: *loop
  ridges:
    about: 40 ridges, 200 samples of 30 points, degree 9
    config:
      target: sin(2*pi*x)
      sampling: {low: 0, high: 1, n: 30}
      noise: 0.3
      degree: 9
      repeats: 200
      sweep: {ridge: {from: 1.0e-10, to: 10, count: 40, log: true}}
    peers: [fits.ridge_path]
  runge:
    about: degrees 1 to 30, 500 samples of 200 points
    config: {target: 1/(1 + 25*x^2), sampling: {n: 200}, noise: 0.05, repeats: 500, sweep: {degree: {from: 1, to: 30}}}
    peers: [fits.polyfit]
    reference: in_balls
  seeds:
    about: 200 seeds, 1e6 normal points, degree 6
    config:
      target: sin(3*x)
      sampling: {distribution: normal, n: 1_000_000}
      noise: 0.1
      degree: 6
      sweep: {seed: {from: 1, to: 200}}
    peers: [fits.polyfit]
  windows:
    about: 40 widths by 8 degrees, 100 repeats
    config:
      target: exp(x)
      sampling: {distribution: normal, n: 200}
      noise: 0.01
      repeats: 100
      sweep: {sampling.std: {from: 0.05, to: 2, count: 40}, degree: {from: 1, to: 8}}
    peers: [fits.polyfit]
  many_windows:
    about: 200 windows by 5 degrees
    config:
      target: exp(x)
      sampling: {low: 0, n: 100}
      sweep: {sampling.high: {from: 0.1, to: 2, count: 200}, degree: {from: 1, to: 5}}
    peers: [fits.polyfit]
  own_windows:
    about: 5,001 windows, degree 3
    config:
      target: exp(x)
      sampling: {low: 0, n: 100}
      degree: 3
      sweep: {sampling.high: {from: 0.5, to: 3, count: 5001}}
    peers: [fits.polyfit]
    faster: 1
  own_centers:
    about: 5,001 centers, degree 3
    config: {target: exp(x), sampling: {n: 100}, degree: 3, sweep: {center: {from: 0, to: 1, count: 5001}}}
    peers: [fits.polyfit]
    faster: 1
  descent_table:
    about: 300 steps along a curved valley
    command: [descent]
    config: &valley
      objective: (1 - x)^2 + 10*(y - x^2)^2
      start: {x: -1, y: 1}
      optimizer: {name: gd, learning_rate: 0.0005, steps: 300}
    peers: [descents.autograd_table]
    reference: free_table
    seconds: 1
  descent_table_long:
    about: the same for 20,000 steps
    command: [descent]
    config: {<<: *valley, optimizer: {name: gd, learning_rate: 0.0005, steps: 20_000}}
    peers: [descents.jax_table]
    reference: free_table
  descent_table_fit:
    about: 100,000 steps of a fit
    command: [descent]
    config: {target: exp(x), sampling: {n: 1000}, degree: 8, optimizer: {name: gd, learning_rate: 0.05, steps: 100_000}}
    peers: [descents.numpy_table]
    reference: fit_table
  large_fit_10x:
    about: large_fit on 2e8 points
    config: {target: exp(x), sampling: {n: 200_000_000}, degree: 10}
    reference: null
    growth: {of: large_fit, most: {seconds: 11, megabytes: 1.1}}
  repeats_10x:
    about: repeats with 100,000 samples
    config: {<<: *repeats, repeats: 100_000}
    reference: null
    growth: {of: repeats, most: {seconds: 11, megabytes: 10}}
  huber_10x:
    about: huber_large on 2e6 points
    config: {target: exp(x), sampling: {n: 2_000_000}, noise: 0.1, degree: 5, loss: huber, huber_delta: 0.1}
    reference: null
    growth: {of: huber_large, most: {seconds: 11, megabytes: 10}}
