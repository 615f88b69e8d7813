# Each sample goes through the stages by itself: `measure` waits only for the `trim` of its own file.
name: pipeline
modules:
  trim:
    call: reads.py:trim
    args: {path: "{{sample}}"}
    each: &samples {sample: {glob: "samples/*.txt"}}
  measure:
    call: reads.py:measure
    each: *samples
    depends: [trim]
  rank:
    call: reads.py:rank
    depends: [measure]
