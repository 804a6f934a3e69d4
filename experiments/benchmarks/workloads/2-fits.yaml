title: Exact fits
defaults: {keeps_up: true, seconds: 1}
workloads:
  heavy_tails:
    about: 1,000 exponential points, degree 12
    config: &tails {target: log1p(x), sampling: {distribution: exponential, n: 1000}, degree: 12}
    peers: [fits.polynomial_fit]
  heavy_tails_large:
    about: the same on 2e6 points
    config: {<<: *tails, sampling: {distribution: exponential, n: 2_000_000}}
    peers: [fits.polynomial_fit]
    reference: in_balls
  kink:
    about: abs(x − 0.3), 1,000 points, degree 10
    config: &kink {target: abs(x - 0.3), sampling: {n: 1000}, degree: 10}
    peers: [fits.polynomial_fit]
  kink_large:
    about: the same on 2e6 points
    config: {<<: *kink, sampling: {n: 2_000_000}}
    peers: [fits.polynomial_fit]
  special:
    about: gamma times erf, 1,000 points, degree 10
    config: &special {target: gamma(x + 2)*erf(x), sampling: {n: 1000}, degree: 10}
    peers: [fits.polynomial_fit]
  special_large:
    about: the same on 2e6 points
    config: {<<: *special, sampling: {n: 2_000_000}}
    peers: [fits.polynomial_fit]
    reference: in_balls
  fast_wave:
    about: sin(50x), 1e6 points, degree 4
    config: {target: sin(50*x), sampling: {n: 1_000_000}, degree: 4}
    peers: [fits.polyfit]
  many_kinks:
    about: abs(sin 2x), 100,000 Laplace points, degree 8
    config: {target: abs(sin(2*x)), sampling: {distribution: laplace, n: 100_000}, degree: 8}
    peers: [fits.polyfit]
    reference: in_balls
  degree_40:
    about: exp, 1,000 points
    config: &high {target: exp(x), sampling: {n: 1000}, degree: 40}
    peers: [fits.polynomial_fit, fits.mpmath]
  degree_40_large:
    about: the same on 300,000 normal points
    config: {<<: *high, sampling: {distribution: normal, n: 300_000}}
    peers: [fits.polynomial_fit]
    reference: in_balls
  noise_large:
    about: 5e6 noisy normal points, degree 6
    config: {target: sin(x + 1), sampling: {distribution: normal, n: 5_000_000}, noise: 0.1, degree: 6}
    peers: [fits.polyfit]
  ridge:
    about: 2e6 noisy points, degree 8
    config: {target: exp(x), sampling: {n: 2_000_000}, noise: 0.1, degree: 8, ridge: 10}
    peers: [fits.sklearn]
  variables_5:
    about: 5,000 points, degree 4
    config: &five {target: exp((a + b + c)/3)*cos(d - a*f), sampling: {n: 5000, variables: [a, b, c, d, f]}, degree: 4}
    peers: [fits.lstsq]
  variables_5_large:
    about: the same on 200,000 points
    config: {<<: *five, sampling: {n: 200_000, variables: [a, b, c, d, f]}}
    peers: [fits.lstsq]
  variables_20:
    about: 20,000 points, degree 2
    config:
      target: exp((a + b + c + d + f + g + h + i + j + k + l + m + n + o + p + q + s + t + u + v)/10)
      sampling: {n: 20_000, variables: [a, b, c, d, f, g, h, i, j, k, l, m, n, o, p, q, s, t, u, v]}
      degree: 2
    peers: [fits.lstsq]
  limit:
    about: "`n: inf`, tanh under a normal, degree 7"
    config: {target: tanh(x + 0.5), sampling: {distribution: normal, std: 1, n: inf}, degree: 7}
    peers: [limits.numpy_gauss, limits.chaospy]
    reference: limit
  limit_kink:
    about: "`n: inf`, abs, degree 10"
    config: {target: abs(x), sampling: {low: -1, high: 2, n: inf}, degree: 10}
    peers: [limits.scipy_quad]
    reference: limit
  limit_degree_30:
    about: "`n: inf`, exp"
    config: {target: exp(x), sampling: {low: -1, high: 1, n: inf}, degree: 30}
    peers: [limits.numpy_gauss, limits.mpmath]
    reference: limit
  limit_variables_5:
    about: "`n: inf`, normal, degree 4"
    config:
      target: exp(a + b + c + d + f)
      sampling: {distribution: normal, std: 0.25, n: inf, variables: [a, b, c, d, f]}
      degree: 4
    peers: [limits.numpy_gauss, limits.chaospy]
    reference: exp_of_sum
  small_file:
    about: a CSV file of 200 rows, degree 4
    config: {data: rows.csv, degree: 4}
    rows: 200
    peers: [fits.polynomial_fit]
  medium_file:
    about: a CSV file of 500,000 rows, degree 10
    config: {data: rows.csv, degree: 10}
    rows: 500_000
    peers: [fits.polynomial_fit]
  npy_file:
    about: a .npy file of 2e6 rows, degree 10
    config: {data: rows.npy, degree: 10}
    rows: 2_000_000
    peers: [fits.polynomial_fit]
  auto_degree:
    about: "`degree: auto`, 2,000 rows"
    config: {data: rows.csv, degree: auto}
    rows: 2000
    reference: null
