# Eight batches of random points, each on two ranks, and then their combined estimate of pi.
name: starter
params: {points: 100000}           # try: iel run --set points=2000000
modules:
  sample:
    call: ../modules/pi.py:sample
    args: {points: "{{points}}", seed: "{{batch}}"}
    size: 2
    each: {batch: {from: 1, to: 8}}
  combine:
    call: ../modules/pi.py:combine
    args: {batches: "{{sample.result}}", table: "{{outputs.table}}"}
    outputs: {table: "{{run_dir}}/estimates.csv"}
