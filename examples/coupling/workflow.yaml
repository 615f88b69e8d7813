# Two codes that run at the same time and trade values, until one of them says that they agree.
name: coupling
modules:
  wire: {call: circuit.py:wire, args: {volts: 10}}
  air: {call: circuit.py:air, args: {tolerance: 1e-6}}
groups:
  electric: {order: [wire], with: [thermal], iterations: 50, until: settled}
  thermal: {order: [air], iterations: 50, until: settled}
