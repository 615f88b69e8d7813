# Prey and predators advance in lockstep. Each keeps its own number in a tuple, so a run that is stopped
# and resumed gives the same numbers as one that is not. A global would start again from the first year.
name: state
params: {years: 20, pause: 0}
modules:
  hares:
    call: animals.py:hares
    args: {pause: "{{pause}}"}
    iterations: "{{years}}"
    with: [lynxes]
  lynxes:
    call: animals.py:lynxes
    iterations: "{{years}}"
