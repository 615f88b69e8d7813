import json
import os
import subprocess
import sys

from iel.cli.main import main
from iel.devices.inventory import discover


def test_devices_are_listed_with_their_watts_marked_as_estimates(capsys):
    assert main(["devices"]) == 0
    table = capsys.readouterr().out
    assert "Estimated watts" in table and all(device.id in table for device in discover())
    assert main(["devices", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["watts_are_estimates"]
    assert [device["id"] for device in report["devices"]] == [device.id for device in discover()]


def test_without_a_platform_the_message_says_what_to_install(tmp_path):
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "POCL_DEVICES": "none"}
    for command, code in (("devices", 0), ("profile", 2)):
        done = subprocess.run(
            [sys.executable, "-m", "iel", command], env=environment, capture_output=True, text=True
        )
        assert done.returncode == code
        assert "pip install 'pyopencl[pocl]'" in done.stdout + done.stderr
