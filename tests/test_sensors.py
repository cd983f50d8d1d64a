"""Each way in which a sensor misbehaves, played through the real meter."""

import math
import os
import threading

import pynvml
import pytest

from spgnn_bench.cli.doctor import energy_checks
from spgnn_bench.energy import rapl
from spgnn_bench.energy.meter import Meter
from spgnn_bench.energy.sensor import Clock
from tests.fake_nvml import UNSUPPORTED, UUID, FakeCard, FakeClock, failing, processes


@pytest.fixture
def card(monkeypatch):
    return FakeCard(monkeypatch)


def read(card, seconds=10, midway=lambda: None, uuid=UUID):
    with Meter(uuid, clock=card.clock).window() as so_far:
        card.clock.sleep(seconds / 2)
        midway()
        card.clock.sleep(seconds / 2)
        return so_far().readings["gpu"]


def is_1000_j_by(method, reading, *flag_words):
    """100 W for 10 s."""
    assert (reading.joules, reading.method) == (pytest.approx(1000, rel=0.01), method)
    assert all(word in " ".join(reading.flags) for word in flag_words)
    return True


def test_a_known_power_curve_is_read_within_1_percent_both_ways(monkeypatch):
    # A ramp from 50 W to 150 W, with a ripple of whole periods, has a mean of 100 W.
    card = FakeCard(monkeypatch, lambda t: 50 + 10 * t + 30 * math.sin(2 * math.pi * t))
    reading = read(card)
    assert is_1000_j_by("counter", reading)
    assert reading.integrated_j == pytest.approx(1000, rel=0.01)
    assert (reading.flags, reading.sharing, reading.temperature_c) == ([], "none seen", 61)


def test_the_device_is_waited_for_at_both_ends(card):
    with Meter(UUID, lambda: card.clock.sleep(5), card.clock).window() as so_far:
        card.clock.sleep(5)
        assert is_1000_j_by("counter", so_far().readings["gpu"])


def test_without_a_counter_power_is_integrated_and_without_either_nothing_is_measured(card):
    card.queries["TotalEnergyConsumption"] = UNSUPPORTED
    assert is_1000_j_by("power", read(card), "integrated from power")
    card.queries |= {"FieldValues": UNSUPPORTED, "PowerUsage": UNSUPPORTED}
    assert (reading := read(card)).joules is None
    assert reading.reason == "the energy counter did not answer and power did not answer"


@pytest.mark.parametrize("start_j", [5e6, 100])
def test_a_counter_that_resets_is_dropped_even_if_it_ends_above_its_start(card, start_j):
    card.true_j = card.counter_j = start_j
    reading = read(card, midway=lambda: setattr(card, "true_j", 0))
    assert is_1000_j_by("power", reading, "backwards")


def test_a_counter_that_is_or_gets_stuck_is_dropped(card):
    def stick():
        card.queries["TotalEnergyConsumption"] = lambda _, now=card.counter_j: round(1000 * now)

    assert is_1000_j_by("power", read(card, midway=stick), "stuck")
    assert is_1000_j_by("power", read(card), "stuck")


@pytest.mark.parametrize("stuck_from_s", [0, 50])
def test_stuck_power_gives_no_joules_without_a_counter(card, stuck_from_s):
    def read_field(*_):
        return card.field(35 if card.clock.now() >= stuck_from_s else card.read_power_w())

    card.queries["FieldValues"] = read_field
    card.queries["TotalEnergyConsumption"] = UNSUPPORTED
    reading = read(card, seconds=100 if stuck_from_s else 3)
    assert reading.joules is None
    assert "the power reading was stuck" in reading.reason


def test_stuck_power_is_flagged_beside_a_working_counter(card):
    card.queries["FieldValues"] = lambda *_: card.field(35)
    assert is_1000_j_by("counter", read(card), "power reading was stuck")


def test_shared_seconds_are_counted(card):
    def list_processes(*_):
        other_pids = [4] if 20 < card.clock.now() < 25 else []
        return processes(os.getpid(), *other_pids)()

    card.queries["ComputeRunningProcesses"] = list_processes
    reading = read(card, seconds=60)
    assert reading.sharing == "shared"
    # The process list is read about once a second.
    assert reading.shared_s == pytest.approx(5, abs=1.1)


def test_counter_and_power_that_disagree_are_both_kept(card):
    card.queries["FieldValues"] = lambda *_: card.field(1.5 * card.read_power_w())
    assert is_1000_j_by("counter", reading := read(card), "disagree")
    assert reading.integrated_j == pytest.approx(1500)


def test_a_failed_field_in_a_successful_call_falls_back_to_mean_power(card):
    card.queries["FieldValues"] = lambda *_: card.field(7, status=pynvml.NVML_ERROR_NOT_SUPPORTED)
    assert is_1000_j_by("counter", reading := read(card), "lags")
    assert reading.integrated_j == pytest.approx(1000)


def test_absurd_power_is_dropped_and_counted(card):
    card.queries["FieldValues"] = lambda *_: card.field(
        752 if 5 < card.clock.now() < 5.09 else card.read_power_w()
    )
    assert is_1000_j_by("counter", reading := read(card))
    assert (reading.absurd_samples, reading.integrated_j) == (1, pytest.approx(1000))

    card.queries["FieldValues"] = lambda *_: card.field(752)
    assert is_1000_j_by("counter", reading := read(card), "absurd")
    assert reading.integrated_j is None


@pytest.mark.parametrize(("gap_s", "integrated_j"), [(0.45, pytest.approx(1000)), (1.8, None)])
def test_the_sampler_survives_a_gap_and_a_long_one_voids_the_integral(card, gap_s, integrated_j):
    def flaky(*_):
        return (
            UNSUPPORTED() if 5 < card.clock.now() < 5 + gap_s else card.field(card.read_power_w())
        )

    card.queries["FieldValues"] = flaky
    assert is_1000_j_by("counter", reading := read(card))
    assert (reading.missed_samples, reading.integrated_j) == (round(gap_s / 0.09), integrated_j)


def test_a_window_shorter_than_a_tick_is_not_measured_though_a_tick_fell_in_it(card):
    card.clock.sleep(0.06)
    before_j = card.counter_j
    assert "shorter than one tick" in read(card, 0.06).reason
    assert card.counter_j > before_j


def test_old_driver_is_read_through_its_older_queries(card):
    card.queries |= {
        "CurrentClocksEventReasons": failing(pynvml.NVMLError_FunctionNotFound()),
        "ComputeRunningProcesses": failing(pynvml.NVMLLibraryMismatchError()),
        "ComputeRunningProcesses_v2": processes(os.getpid()),
    }
    card.events = 0x20
    facts = Meter(UUID).main_sensor.facts()
    assert (facts["uuid"], facts["card"]) == (UUID, "Fake GPU")
    assert is_1000_j_by("counter", reading := read(card))
    assert (reading.sharing, reading.throttled) == ("none seen", ["software thermal slowdown"])


def test_an_unknown_uuid_is_not_measured_and_no_other_card_stands_in(card):
    assert "does not know the card" in read(card, uuid="GPU-other").reason


def test_mig_is_not_measured(card):
    card.queries["MigMode"] = lambda _: [1, 1]
    assert "MIG" in read(card).reason


@pytest.mark.parametrize(
    ("listing", "sharing"),
    [
        (processes(os.getpid(), 1), "shared"),
        (processes(1, 2), "shared"),
        (processes(1), "cannot tell"),
        (processes(), "cannot tell"),
        (failing(pynvml.NVMLError_NoPermission()), "cannot tell"),
    ],
)
def test_other_processes(card, listing, sharing):
    reading = read(card, midway=lambda: card.queries.update(ComputeRunningProcesses=listing))
    assert is_1000_j_by("counter", reading)
    assert (reading.sharing, bool(reading.spoiled)) == (sharing, sharing == "shared")


def test_a_desktop_and_the_power_cap_are_noted_but_spoil_nothing(card):
    card.queries["GraphicsRunningProcesses"], card.events = processes(1), 0x4
    assert is_1000_j_by("counter", reading := read(card), "desktop", "power limit")
    assert reading.spoiled is None


@pytest.mark.parametrize("bit", [0x8, 0x20, 0x40, 0x80])
def test_a_moment_of_throttling_spoils_a_window(card, bit):
    card.queries["CurrentClocksEventReasons"] = lambda _: bit * (5.2 < card.clock.now() < 5.4)
    assert read(card).spoiled.startswith("throttled")


@pytest.mark.parametrize(
    "error", [pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded]
)
def test_no_library_or_driver(card, monkeypatch, error):
    monkeypatch.setattr(pynvml, "nvmlInit", failing(error()))
    assert (reading := read(card)).joules is None
    assert "NVML did not start" in reading.reason


def test_the_real_clock_samples_in_the_background():
    sampled = threading.Event()
    with Clock().every(0.001, sampled.set):
        assert sampled.wait(30)


def test_the_doctor_finds_a_shared_throttled_card_on_battery(card):
    assert not any(check.spoils_energy for check in energy_checks(Meter(UUID, clock=card.clock)))
    card.queries |= {"ComputeRunningProcesses": processes(1, 2), "PowerSource": lambda _: 1}
    card.events = 0x40
    problems = [c for c in energy_checks(Meter(UUID, clock=card.clock)) if c.spoils_energy]
    assert [check.name for check in problems] == ["Other processes", "Throttling", "Power source"]
    assert all(check.remedy for check in problems)


def test_rapl_sums_packages_through_wraps_and_keeps_dram_apart(tmp_path, monkeypatch):
    zones = {
        "intel-rapl:0": ("package-0", 30), "intel-rapl:1": ("package-1", 20),
        "intel-rapl:2": ("psys", 90), "intel-rapl:0/intel-rapl:0:0": ("core", 25),
        "intel-rapl:0/intel-rapl:0:1": ("dram", 4),
    }  # fmt: skip
    clock = FakeClock()
    for zone, (name, _) in zones.items():
        (tmp_path / zone).mkdir()
        (tmp_path / zone / "name").write_text(f"{name}\n")
        (tmp_path / zone / "max_energy_range_uj").write_text("100000000\n")

    def count():
        for zone, (_, watts) in zones.items():
            (tmp_path / zone / "energy_uj").write_text(
                f"{round(1e6 * watts * clock.now()) % 10**8}\n"
            )

    count()
    clock.listeners.append(count)
    monkeypatch.setattr(rapl, "POWERCAP", tmp_path)
    with Meter(None, clock=clock).window() as so_far:
        clock.sleep(8)
        joules = {source: reading.joules for source, reading in so_far().readings.items()}
    assert joules == pytest.approx({"cpu": 400, "dram": 32})

    (tmp_path / "intel-rapl:1/energy_uj").unlink()
    assert "not readable" in str(Meter(None).absent["cpu"])
