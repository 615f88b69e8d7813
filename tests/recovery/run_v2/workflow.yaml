# `run` is this workflow with `--set commit=1234e56`, after `gate` failed.
name: sample
params: {release: 1.10, commit: none, sizes: [1e3, 2.50]}
modules:
  give: {call: m.py:give, args: {well: "w{{well}}"}, each: wells.csv}
  deck:
    shell: cat deck data.txt > out && echo {{commit}} {{sizes}} $RELEASE >> out
    each: wells.csv
    env: {RELEASE: "v{{release}}"}
    cwd: "{{task_dir}}"
    templates: {deck: deck.in}
    inputs: [data.txt]
  words: {command: [echo, "{{well}}"], each: {well: ["100", 1.10]}, depends: [give]}
  left: {call: m.py:look, iterations: 2, with: [right]}
  right: {call: m.py:look, iterations: 2}
  trial: {call: m.py:trial}
  grid: {search: trial, space: {x: [1, 2]}, minimize: y}
  gate: {shell: test -e open, depends: [deck, words, left, right, grid]}
  take: {call: m.py:take, each: wells.csv, depends: [gate, give]}
