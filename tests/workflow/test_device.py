import pytest

from iel.workflow.device import Device, estimate_watts, matches

CARD = Device("n7/NVIDIA A100#1", "n7", "NVIDIA A100", "gpu", "NVIDIA CUDA", "A100", 108, 2**35, 300, 25)
PROCESSOR = Device("gpu-a100/Xeon", "gpu-a100", "Xeon", "cpu", "PoCL", "Xeon", 8, 2**35, 58, 5)


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        (None, [CARD, PROCESSOR]),
        ("GPU", [CARD]),
        ("cpu", [PROCESSOR]),
        ("fpga", []),
        ("a100", [CARD]),
        ("nvidia*", [CARD]),
        ("x?on", [PROCESSOR]),
        ("n7/", [CARD]),
        ("#1", [CARD]),
        ("n7/NVIDIA A100", []),
        (PROCESSOR.id, [PROCESSOR]),
        ("[", []),
    ],
)
def test_a_device_is_picked_by_type_name_or_id(wanted, chosen):
    assert [device for device in (CARD, PROCESSOR) if matches(device, wanted)] == chosen


def test_estimated_power_rises_with_compute_units_and_idle_power_does_not():
    (small, small_idle), (large, large_idle) = estimate_watts("cpu", 1), estimate_watts("cpu", 32)
    assert 0 < small_idle == large_idle < small < large
