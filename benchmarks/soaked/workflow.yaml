# What the soak kills: two streams, a relay that checkpoints, a coupled pair and private tuples.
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
groups:
  source: {}
  relay: {}
  sink: {depends: [source]}
  ping: {iterations: 12, depends: [source], with: [pong]}
  pong: {iterations: 12, depends: [source]}
  sample: {order: [draw, square], each: {n: {from: 1, to: 6}}}
  total: {depends: [relay, sink, ping, pong, sample]}
