title: Engines and losses
defaults: {keeps_up: true, seconds: 1}
workloads:
  sklearn:
    about: 1,000 noisy points, degree 5
    config: &small {target: exp(x), sampling: {n: 1000}, noise: 0.1, degree: 5, optimizer: sklearn}
    peers: [fits.sklearn]
    # An engine that calls a library should add little to it, and its import alone is about a second.
    <<: &library {faster: 0.8, keeps_up: false, seconds: null}
  sklearn_large:
    about: the same on 2e6 points
    config: {<<: *small, sampling: {n: 2_000_000}}
    peers: [fits.sklearn]
    <<: *library
  autodiff:
    about: 5,000 points, 5,000 steps
    config: &loop
      target: exp(x)
      sampling: {n: 5000}
      degree: 8
      optimizer: {name: gd, learning_rate: 0.05, steps: 5000, gradient: autodiff}
    <<: [&textbook {peers: [descents.autograd_loop], reference: iterate}, *library]
  momentum:
    about: 5,000 points, 20,000 steps
    config: {<<: *loop, optimizer: {name: momentum, learning_rate: 0.05, steps: 20_000}}
    <<: &by_hand {<<: *textbook, peers: [descents.numpy_loop]}
  nesterov:
    about: the same
    config: {<<: *loop, optimizer: {name: nesterov, learning_rate: 0.05, steps: 20_000}}
    <<: *by_hand
  adam:
    about: the same
    config: {<<: *loop, optimizer: {name: adam, learning_rate: 0.00005, steps: 20_000}}
    <<: *by_hand
  mini_batches:
    about: 100,000 points, 50 epochs in batches of 32
    config: {<<: *small, sampling: {n: 100_000}, optimizer: {name: gd, learning_rate: 0.1, batch_size: 32, epochs: 50}}
    peers: [descents.numpy_batches]
  gd_automatic:
    about: no settings, 1e6 points
    config: {<<: *small, sampling: {n: 1_000_000}, optimizer: gd}
    peers: [fits.polyfit]
  log_cosh:
    about: an expression as the loss, by `newton`, 1,000 points
    config: &robust {<<: *small, loss: log(cosh(r)), optimizer: newton}
    <<: &smooth {peers: [fits.scipy_log_cosh], reference: smooth_loss}
  log_cosh_large:
    about: the same on 200,000 points
    config: {<<: *robust, sampling: {n: 200_000}}
    <<: *smooth
  cg:
    about: the same loss, 50,000 points
    config: {<<: *robust, sampling: {n: 50_000}, optimizer: cg}
    <<: *smooth
  halley:
    about: the same
    config: {<<: *robust, sampling: {n: 50_000}, optimizer: halley}
    <<: *smooth
  huber:
    about: 1,000 points
    config: &huber {<<: *robust, loss: huber, huber_delta: 0.1}
    peers: [fits.scipy_huber]
    reference: smooth_loss
  huber_large:
    about: 200,000 points
    config: {<<: *huber, sampling: {n: 200_000}}
    peers: [fits.scipy_huber]
    reference: smooth_loss
  absolute:
    about: 1,000 points
    config: {<<: *robust, loss: absolute}
    peers: [fits.sklearn]
    reference: absolute
  absolute_large:
    about: 10,000 points
    config: {<<: *robust, loss: absolute, sampling: {n: 10_000}}
    peers: [fits.sklearn]
    reference: absolute
  absolute_1e6:
    about: 1e6 points, degree 3
    config: {<<: *robust, loss: absolute, sampling: {n: 1_000_000}, degree: 3}
    reference: absolute
  minimax_sample:
    about: 20,000 points, degree 5
    config: {target: exp(x), sampling: {n: 20_000}, degree: 5, loss: max}
    peers: [fits.linprog]
    reference: minimax
  minimax_kink:
    about: abs on an interval, degree 10
    config: {target: abs(x), sampling: {low: -1, high: 2, n: inf}, degree: 10, loss: max}
    reference: null
