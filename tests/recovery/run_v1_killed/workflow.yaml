# `run` is this workflow, killed while `gather` ran. What follows needs the tuples and files from before it.
name: sample
params: {release: 1.10}
modules:
  give: {call: m.py:give, args: {well: "{{well}}"}}
  write: {shell: "echo {{well}} {{dose}} > {{run_dir}}/{{well}}-{{release}}.txt"}
  count: {shell: "echo {{code}} > {{group_dir}}/{{code}}.txt"}
  gather: {call: m.py:gather}
  recount: {shell: "cat {{group_dir}}/{{code}}.txt > {{task_dir}}/copy"}
  read: {call: m.py:read}
  copy: {shell: "cat {{run_dir}}/{{well}}-{{release}}.txt > {{task_dir}}/copy"}
groups:
  first: {order: [give, write], each: wells.csv}
  middle: {order: [count, gather, recount], each: {code: [007]}, depends: [first]}
  second: {order: [read, copy], each: wells.csv, depends: [middle, first]}
