"""The manual's pipeline, with the real bwa, samtools and bcftools, through the edits that it describes."""

import csv
import json
import shutil
import sys

import pytest
import yaml

from tests.running import ROOT, finish
from tests.test_examples import blocks

EXAMPLE = ROOT / "examples" / "mutations"


@pytest.mark.cluster
def test_a_real_pipeline_repeats_just_what_each_edit_changes(project):
    quoted = yaml.safe_load(blocks("docs/pipelines.md", "yaml")[0])
    assert quoted.items() <= yaml.safe_load((EXAMPLE / "workflow.yaml").read_text()).items()
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    planted = {}

    def simulate(*samples):
        lines = finish(project.spawn([sys.executable, "simulate.py", *samples])).stdout.splitlines()
        planted.update((line.split()[0], line.split()[-1]) for line in lines)

    def resume(*words):
        before = project.tasks() if project.run_dir.exists() else {}
        dry = project.iel("run", "--run-dir", project.run_dir, "--resume", "--dry-run", "--json", *words)
        project.run(None, None, "--resume", *words)
        ran = {
            name for name, task in project.tasks().items() if task["end"] != before.get(name, {}).get("end")
        }
        assert ran == {task["id"] for task in json.loads(dry.stdout)["tasks"]}
        with (project.folder / "report.csv").open() as table:
            assert dict(list(csv.reader(table))[1:]) == planted
        assert not list(project.folder.glob("mapped/*"))
        return ran

    simulate("leaf", "root")
    assert len(resume()) == 7
    (project.folder / "genome.fa").touch()
    assert resume() == set()
    simulate("seed")
    assert resume() == {"align[sample=seed]", "sort[sample=seed]", "call", "report"}
    project.write("report.py", (EXAMPLE / "report.py").read_text().replace('"position"', '"place"'))
    assert resume() == {"report"}
    (project.folder / "sorted/leaf.bam").unlink()
    assert resume() == {"align[sample=leaf]", "sort[sample=leaf]", "call", "report"}
    assert resume("--set", "environment=[env, LC_ALL=C]") == {"report"}
    assert "reads/seed.fastq" in project.iel("why", "report.csv", "--run-dir", project.run_dir).stdout
