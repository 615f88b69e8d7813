# A grid search: `throw` runs once for each point of the space, and `announce` takes the best.
name: search
modules:
  throw:
    call: ball.py:throw
    args: {target: 20}
  aim:
    search: throw
    space:
      degrees: {from: 15, to: 75, step: 15}
      speed: [10, 14, 18]
    minimize: miss
  announce:
    call: ball.py:announce
    depends: [aim]
