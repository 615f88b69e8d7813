# `run` is this workflow, after `last` failed. The loop ran out of iterations, which then counted as done.
name: sample
modules:
  relax: {shell: "echo {{iteration}}", iterations: 2, until: calm}
  next: {shell: echo next, depends: [relax]}
  last: {shell: test -e open, depends: [next]}
