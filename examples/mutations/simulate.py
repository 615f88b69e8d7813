"""Writes a random genome, and for each sample that is named, simulated reads with one mutation of its own."""

import random
import sys
from pathlib import Path

LENGTH, READ, STEP = 3000, 100, 5


def place_of_mutation(sample):
    return random.Random(sample).randrange(2 * READ, LENGTH - 2 * READ)


def main(samples):
    genome = "".join(random.Random(0).choices("ACGT", k=LENGTH))
    if not Path("genome.fa").exists():
        Path("genome.fa").write_text(f">genome\n{genome}\n")
    Path("reads").mkdir(exist_ok=True)
    for sample in samples:
        place = place_of_mutation(sample)
        own = genome[:place] + ("A" if genome[place] != "A" else "C") + genome[place + 1 :]
        reads = (f"@{at}\n{own[at : at + READ]}\n+\n{'I' * READ}\n" for at in range(0, LENGTH - READ, STEP))
        Path("reads", f"{sample}.fastq").write_text("".join(reads))
        print(f"{sample} has a mutation at {place + 1}")


if __name__ == "__main__":
    main(sys.argv[1:])
