"""Diagnose MPI, the launcher, OpenCL, the model library and a run folder."""

import argparse
from pathlib import Path

from iel.cli.output import add_json_flag, print_json
from iel.cli.run import duration
from iel.operations.doctor import diagnose
from iel.workflow.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, nargs="?", help="a run folder, or a place for one (default: runs/)")
    parser.add_argument(
        "--timeout", type=duration, default=30, metavar="T", help="for each trial of MPI or OpenCL (30s)"
    )
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    findings = []
    for finding in diagnose(options.dir, options.timeout):
        findings.append(finding)
        if not options.json:
            print(f"{finding.level:8}{finding.check:10}{finding.detail}", flush=True)
            if finding.remedy:
                print(f"{'':18}{finding.remedy}")
    ok = all(finding.level != "error" for finding in findings)
    if options.json:
        print_json({"ok": ok, "findings": findings})
    else:
        print("\nRuns can work here." if ok else "\nRuns cannot work until the errors above are mended.")
    return Exit.SUCCESS if ok else Exit.FAILED
