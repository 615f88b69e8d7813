# What the soak kills: two streams, a relay that checkpoints, a coupled pair, private tuples and a
# pipeline of files that are written slowly, one of them temporary.
name: soaked
modules:
  source: {call: stages.py:source, copies: 2}
  relay: {call: stages.py:relay}
  sink: {call: stages.py:sink}
  ping: {call: stages.py:ping}
  pong: {call: stages.py:pong}
  draw: {call: stages.py:draw}
  square: {call: stages.py:square, size: 2}
  total: {call: stages.py:total}
  begin:
    shell: for part in 1 2 3; do echo {{f}}$part >> {{outputs.raw}}; sleep 0.03; done
    outputs: {raw: {temp: "{{run_dir}}/raw/{{f}}"}}
  copy:
    shell: while read -r line; do echo "$line"; sleep 0.03; done < {{begin.outputs.raw}} > {{outputs.copy}}
    outputs: {copy: "{{run_dir}}/copies/{{f}}"}
  list:
    shell: echo '{"lines":"'$(cat {{copy.outputs.copy}})'"}'
groups:
  begin: {each: &files {f: [a, b, c, d]}}
  copy: {each: *files}
  list: {}
  source: {}
  relay: {}
  sink: {depends: [source]}
  ping: {iterations: 12, depends: [source], with: [pong]}
  pong: {iterations: 12, depends: [source]}
  sample: {order: [draw, square], each: {n: {from: 1, to: 6}}}
  total: {depends: [relay, sink, ping, pong, sample]}
