# `run` is this workflow, after `last` failed.
name: sample
params: {factor: 2.50}
modules:
  line: {shell: "echo {{x}}"}
  bowl: {call: m.py:bowl}
  row: {call: m.py:bowl}
  descend: {call: m.py:descend}
  grid: {search: line, space: {x: [0.50, 1e-3, 02]}, minimize: value}
  random: {search: bowl, method: random, trials: 2, space: {x: {from: -1.0, to: 1.0}}, minimize: value}
  rows: {search: row, space: points.csv, minimize: value}
  tpe:
    search: descend
    method: tpe
    trials: 6
    space: {x: [0.10, 1e0, 2.50, 3, 4, 5, 6]}
    minimize: value
    prune: {method: asha, first: 1, factor: 2}
  give: {call: m.py:give, puts: [a]}
  scale: {kernel: k.cl:scale, global: v, defines: {FACTOR: "{{factor}}"}, args: {v: {get: a, put: b}}}
  take: {call: m.py:take, depends: [scale]}
  left: {call: m.py:left, iterations: 2, with: [right], each: {k: [0.50]}}
  right: {call: m.py:right, iterations: 2, each: {k: [0.5]}}
  relax: {call: m.py:relax, iterations: 9, until: ./calm, each: {k: [1.10]}}
  last: {shell: test -e open, depends: [grid, random, rows, tpe, take, left, right, relax]}
