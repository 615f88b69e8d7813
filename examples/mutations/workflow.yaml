# Finds the mutations in each sample's reads. It needs bwa, samtools and bcftools.
# First make a genome and some reads: python simulate.py leaf root
name: mutations
params: {environment: [env]}       # such as [micromamba, run, -p, envs/report]
modules:
  index:
    shell: mkdir {{outputs.folder}} && bwa index -p {{outputs.folder}}/genome genome.fa
    reads: [genome.fa]
    outputs: {folder: index}
  align:
    each: &samples {sample: {match: "reads/*.fastq"}}
    shell: bwa mem -R '@RG\tID:{{sample}}\tSM:{{sample}}' {{index.outputs.folder}}/genome reads/{{sample}}.fastq > {{outputs.sam}}
    reads: ["reads/{{sample}}.fastq"]
    outputs: {sam: {temp: "mapped/{{sample}}.sam"}}
  sort:
    each: *samples
    command: [samtools, sort, -o, "{{outputs.bam}}", "{{align.outputs.sam}}"]
    outputs: {bam: "sorted/{{sample}}.bam"}
  call:
    shell: bcftools mpileup -f genome.fa {{sort.outputs.bam}} | bcftools call -mv > {{outputs.vcf}}
    outputs: {vcf: calls/all.vcf}
  report:
    command: [python, report.py, "{{call.outputs.vcf}}", "{{outputs.table}}"]
    outputs: {table: report.csv}
    wrap: "{{environment}}"
