# `run` is this workflow, killed while `add` ran. Its digests cover m.py, so that file must not change.
name: sample
modules:
  give: {call: m.py:give, args: {n: "{{n}}"}, each: {n: [2, 3]}}
  add: {call: m.py:add, depends: [give]}
