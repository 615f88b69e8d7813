# The ready-made modules of the editor. `files` are copied from the package's modules/ to beside the workflow.
- title: Shell line
  about: A line for the shell, with pipes and redirections.
  modules:
    hello:
      shell: echo hello from copy {{copy}}
- title: Program
  about: A program and its arguments, with no shell between. With a size over 1 it is an MPI program.
  modules:
    program:
      command: [uname, -a]
- title: Python function on two ranks
  about: Throws random points at a circle, and sums the hits over its own communicator.
  files: [pi.py]
  modules:
    sample:
      call: pi.py:sample
      args: {points: 100000, seed: "{{copy}}"}
      size: 2
      copies: 4
- title: Python function that gathers results
  about: Estimates pi from the results of the module named sample.
  files: [pi.py]
  modules:
    combine:
      call: pi.py:combine
      args: {batches: "{{sample.result}}", table: "{{outputs.table}}"}
      outputs: {table: "{{task_dir}}/estimates.csv"}
- title: Heat solver
  about: Cools a plate on two ranks, and puts each frame under the tag plate.
  files: [heat.py]
  modules:
    solve:
      call: heat.py:solve
      args: {cells: 62, conductivity: 0.3, frames: 12, interval: 0.004}
      size: 2
      puts: [plate]
- title: OpenCL kernel
  about: Takes a 2-D float32 array from the tag field, and puts its slope, on the device that the planner picks.
  files: [image.cl]
  modules:
    slope:
      kernel: image.cl:slope
      global: src
      args: {src: {get: field}, dst: {put: slope}, scale: 1}
- title: Model search
  about: Tunes a model on a table, here of simulated beams, and saves the best.
  files: [beams.csv]
  modules:
    train:
      call: iel.learn:train
      args: {table: beams.csv, target: breaks}
    tune:
      search: train
      space: {model: [linear, knn, forest]}
      maximize: score
