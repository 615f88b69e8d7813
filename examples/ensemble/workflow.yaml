# One member for each row of a table, with its own input deck. The last row is wrong on purpose:
# that member fails, the others are gathered, and the run exits with 1.
name: ensemble
modules:
  swing:
    command: [awk, -f, pendulum.awk, pendulum.in]
    each: members.csv
    cwd: "{{task_dir}}"
    templates: {pendulum.in: deck.in}
    inputs: [pendulum.awk]
    stdout: period.txt
  gather:
    call: gather.py:periods
    after: [swing]
