"""Whether energy can be trusted on this machine now, and the remedy for each problem."""

import shutil
from collections.abc import Iterator
from typing import NamedTuple

import torch

from spgnn_bench.energy.meter import Meter
from spgnn_bench.energy.nvml import get_compute_capability
from spgnn_bench.execution.locks import holding_card
from spgnn_bench.observer import Observer
from spgnn_bench.report.document import Cell, Chapter, Table
from spgnn_bench.runtime.compiling import NO_TRITON, has_triton
from spgnn_bench.runtime.device import (
    card_uuid,
    choose_device,
    choose_number_format,
    device_name,
    open_meter,
    unsupported,
)
from spgnn_bench.runtime.device_errors import advise_on_cuda_build
from spgnn_bench.store.records import Reading, SensorKind

PROBE_S = 2.5
_SENSORS: dict[SensorKind, str] = {"gpu": "GPU sensor", "cpu": "CPU sensor"}


class Check(NamedTuple):
    name: str
    finding: str
    remedy: str = ""
    spoils_energy: bool = False


def _torch_checks(device: torch.device) -> Iterator[Check]:
    yield Check(
        "Device", f"{device} ({device_name(device)}), {choose_number_format('auto', device)}"
    )
    build = f"{torch.__version__}, " + (
        f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU only"
    )
    if torch.cuda.is_available():
        yield Check("torch", build)
        for index in range(torch.cuda.device_count()):
            if fault := unsupported(torch.device("cuda", index)):
                advice = advise_on_cuda_build(torch.cuda.get_device_capability(index), True)
                yield Check(f"cuda:{index}", fault, advice, device.type == "cpu")
    elif not shutil.which("nvidia-smi"):
        yield Check("torch", build)
        yield Check(
            "Driver", "no NVIDIA driver", "For GPU joules, use a machine with an NVIDIA GPU."
        )
    else:
        advice = advise_on_cuda_build(get_compute_capability(), False)
        yield Check("torch", f"{build}; it cannot use this machine's NVIDIA driver", advice)
    if device.type == "cuda" and not has_triton():
        yield Check("Compiler", NO_TRITON, "Training works without it, but is slower.")
    elif compiler := shutil.which("g++") or shutil.which("clang++") or shutil.which("cl"):
        yield Check("Compiler", compiler)
    else:
        yield Check("Compiler", "none, so long runs stay eager", "Install g++ to speed them up.")


def _card_checks(facts: dict[str, str | float | None], reading: Reading) -> Iterator[Check]:
    yield Check("Driver", f"{facts['driver']}; power limit {facts['power_limit_w'] or 'unknown'} W")
    yield Check("Energy counter", "answers" if reading.counter_j else "unusable")
    yield Check("Power samples", "answer" if reading.integrated_j else "unusable")
    if reading.sharing == "shared":
        remedy = "Stop the other process; nvidia-smi lists it."
        yield Check("Other processes", "another is computing on this card", remedy, True)
    else:
        unsure = reading.sharing == "cannot tell"
        yield Check(
            "Other processes", reading.sharing, "Make sure that the card is yours alone." * unsure
        )
    if reading.throttled:
        remedy = "Let the card cool, and check its fans and power supply."
        yield Check("Throttling", ", ".join(reading.throttled), remedy, True)
    else:
        yield Check("Throttling", "none seen")
    if facts["power_source"] == "battery":
        yield Check(
            "Power source", "battery", "Plug it in: a battery lowers the power limit.", True
        )
    for flag in reading.flags:
        doubtful = "disagree" in flag
        yield Check(
            "Remark", flag, "Check against a wall meter, or use another card." * doubtful, doubtful
        )


def energy_checks(meter: Meter) -> Iterator[Check]:
    with meter.window() as so_far:
        meter.clock.sleep(PROBE_S if meter.sensors else 0)
        window = so_far()
    for source, name in _SENSORS.items():
        main = source == meter.source
        if source in meter.absent:
            yield Check(name, str(meter.absent[source]), meter.absent[source].remedy, main)
        elif (reading := window.readings.get(source)) and reading.joules:
            yield Check(name, f"answers: {reading.joules / window.seconds:.1f} W now")
        elif reading:
            yield Check(
                name, str(reading.reason), "Update the driver, or use another machine.", main
            )
    if card := meter.sensors.get("gpu"):
        yield from _card_checks(card.facts(), window.readings["gpu"])


def examine_machine(wanted: str) -> Chapter:
    # A card that torch cannot use is a finding here, and no error.
    first = wanted == "auto" and torch.cuda.is_available()
    device = choose_device("cpu" if first and unsupported(torch.device("cuda", 0)) else wanted)
    meter, checks = open_meter(device), list(_torch_checks(device))
    # A second context on the GPU would count as sharing in a running command's joules.
    with holding_card(card_uuid(device), Observer(), wait=False) as is_acquired:
        if is_acquired:
            # The process list can be read rightly only once our own context is on the card.
            torch.zeros(1, device=device)
            checks += energy_checks(meter)
        else:
            finding = "another spgnn-bench command is using this GPU, so it was not probed"
            checks.append(Check("Other processes", finding, "Repeat when that has ended.", True))
    if spoilers := [check.name for check in checks if check.spoils_energy]:
        verdict = (
            f"Measured energy cannot be trusted here now (see: {', '.join(spoilers)}). "
            "Training, accuracy and the operation-count estimate work regardless."
        )
    else:
        verdict = f"{meter.source.upper()} energy can be trusted here now."
    rows = [[Cell(text) for text in check[:3]] for check in checks]
    table = Table("This machine", ["Check", "Finding", "Remedy"], rows, [verdict], prose=True)
    return Chapter("Doctor", [table])
