"""Turns a VCF file into a table with a row for each sample's mutation."""

import csv
import sys

with open(sys.argv[1]) as calls, open(sys.argv[2], "w", newline="") as table:
    header, *rows = (line.split() for line in calls if not line.startswith("##"))
    writer = csv.writer(table)
    writer.writerow(["sample", "position"])
    for column, sample in enumerate(header[9:], 9):
        writer.writerows([sample, row[1]] for row in rows if row[column].startswith("1/1"))
