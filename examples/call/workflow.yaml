# A Python function on two ranks. What its rank 0 returns is the task's result.
name: call
params: {limit: 1000}
modules:
  count:
    call: primes.py:count
    args: {limit: "{{limit}}"}
    size: 2
