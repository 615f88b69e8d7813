# Programs and shell lines. The title is full of shell syntax, and stays text.
name: commands
params: {title: "Fruit; $(whoami)'s *"}
modules:
  sort:
    command: [sort]
    env: {LC_ALL: C}
    stdin: fruit.txt
    stdout: "{{run_dir}}/sorted.txt"
  tally:
    shell: echo {{title}}; uniq -c sorted.txt | sort -rn
    cwd: "{{run_dir}}"
    depends: [sort]
