# An OpenCL kernel between two calls. It starts once its input exists, on the device the planner picks.
name: kernel
modules:
  sample:
    call: sine.py:sample
    args: {points: 4096}
    puts: [wave]
  clip:
    kernel: clip.cl:clip
    global: raw
    args:
      raw: {get: wave}
      clipped: {put: flattened}
      ceiling: 0.5
  inspect:
    call: sine.py:inspect
    depends: [clip]
