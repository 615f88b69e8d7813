# `run` is this workflow with `--set commit=1234e56 --set batch=010`, after `last` failed.
name: sample
params: {release: 1.10, subject: 007, commit: none, batch: 1, sizes: [1, 2.50, 1e3], word: two words}
modules:
  deck:
    shell: cat deck data.txt > "out-{{well}}" && echo "{{dose}}" > dose
    each: wells.csv
    cwd: "{{task_dir}}"
    templates: {deck: deck.in}
    inputs: [data.txt]
  listed:
    shell: echo {{code}} {{subject}} {{commit}} {{sizes}} > {{task_dir}}/out
    each: {code: [007, 1.10, 6.022e23, plain]}
  words:
    command: [echo, "v{{release}}", "{{batch}}", "{{sizes}}"]
    stdout: "{{task_dir}}/out-{{subject}}"
  variables:
    shell: echo "$RELEASE $PRICE $WORD $SIZES" > {{task_dir}}/out
    env: {RELEASE: "v{{release}}", PRICE: "5$ or $HOME", WORD: "{{word}}", SIZES: "{{sizes}}", N: 1.50}
  scale: {call: m.py:scale, args: {value: "{{release}}", label: "s{{subject}}", sizes: "{{sizes}}"}}
  look: {call: m.py:look}
  last: {shell: test -e open, depends: [deck, listed, words, variables, scale, look]}
