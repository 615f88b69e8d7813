# A two-rank solver streams a cooling plate to an analysis. OpenCL kernels render each frame, a grid
# search recovers the conductivity, and a report checks all three against the exact answer.
name: heat
params: {conductivity: 0.3, interval: 0.004, pixels: 1024}

modules:
  solve:
    call: ../modules/heat.py:solve
    args: {cells: 62, conductivity: "{{conductivity}}", frames: 12, interval: "{{interval}}"}
    size: 2
    puts: [plate]
  analyse:
    call: ../modules/heat.py:analyse
    args: {conductivity: "{{conductivity}}", frames: 12}
    gets: [plate]

  enlarge:
    kernel: ../modules/image.cl:enlarge
    global: ["{{pixels}}", "{{pixels}}"]
    args: {src: {get: "frame/{{frame}}"}, dst: {put: ./large}, side: 64}
  slope:
    kernel: ../modules/image.cl:slope
    global: src
    args: {src: {get: ./large}, dst: {put: "flux/{{frame}}"}, scale: "{{conductivity}}"}
  colour:
    kernel: ../modules/image.cl:colour
    global: src
    args: {src: {read: "flux/{{frame}}"}, dst: {put: "picture/{{frame}}"}, brightest: 3}

  misfit:
    call: ../modules/heat.py:misfit
    args: {cells: 30}
  fit:
    search: misfit
    space: {guess: {from: 0.05, to: 0.6, step: 0.05}}
    minimize: misfit

  report:
    call: ../modules/heat.py:report
    args:
      conductivity: "{{conductivity}}"
      frames: 12
      interval: "{{interval}}"
      pixels: "{{pixels}}"
      picture: "{{run_dir}}/heat.png"

groups:
  solver: {order: [solve], with: [analysis]}
  analysis: {order: [analyse]}
  render: {order: [enlarge, slope, colour], each: {frame: {from: 0, to: 11}}, depends: [analysis]}
  search: {order: [fit], depends: [analysis]}
  report: {order: [report], depends: [render, search]}
