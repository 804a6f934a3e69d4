title: Other commands
defaults: {reference: null, seconds: 1}
workloads:
  series_special:
    about: gamma times erf about 1, order 30
    command: [series, --format=json]
    config: {expression: gamma(x + 2)*erf(x), order: 30, center: 1}
    peers: [series.mpmath]
    reference: series
    faster_in_process: 10
  series_symbolic:
    about: exp(x)/(2 − x), order 30
    command: [series, --format=json]
    config: {expression: exp(x)/(2 - x), order: 30, center: 0}
    peers: [series.mpmath, series.sympy]
    reference: series
    faster_in_process: 10
  series_long:
    about: order 1,000
    command: [series]
    config: {expression: exp(sin(x)), order: 1000, center: 1}
  advise_grid:
    about: 4 grids by 7 degrees
    command: [advise, --term=1]
    config:
      target: exp(x)
      sampling: {distribution: grid, low: 0, n: 101}
      noise: 0.01
      sweep: {sampling.high: [0.25, 0.5, 1, 2], degree: {from: 1, to: 7}}
    peers: [limits.numpy_advice]
    reference: advice
    keeps_up: true
  export:
    about: degree 10 as C
    command: [export, bench, --to=c]
    config: &stored {target: exp(x), degree: 10}
  report: {about: its HTML page, command: [report, bench], config: *stored}
  plot: {about: the same fit with `--plot`, command: [run, --plot], config: *stored, seconds: null}
  show: {about: the stored result, command: [show, bench], config: *stored}
  list: {about: the stored results, command: [list], config: *stored}
  init: {about: the starter config, command: [init]}
  schema: {about: the JSON Schema, command: [schema]}
