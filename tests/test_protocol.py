"""The measuring protocol, and its way into the tables, on a scripted card."""

import json
import shutil

import pytest
import torch

from spgnn_bench import api
from spgnn_bench.analysis.joules import energy_of
from spgnn_bench.config import RuntimeConfig
from spgnn_bench.energy.batch import BatchSearch
from spgnn_bench.energy.meter import Meter
from spgnn_bench.energy.protocol import Workload
from spgnn_bench.errors import BenchError
from spgnn_bench.evaluation.rounds import take_measurement
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.observer import Observer
from spgnn_bench.runtime.device_errors import is_batch_too_large
from spgnn_bench.store.folder import ResultsFolder
from spgnn_bench.store.records import Conditions
from spgnn_bench.training.lessons import HeadLessons
from tests.conftest import cli, csv_rows, succeed, tiny_flags
from tests.fake_nvml import UNSUPPORTED, UUID, FakeCard, processes

CONDITIONS = Conditions(
    device_type="cuda", device="Fake", batch_clips=1, clip_frames=4, number_format="fp32"
)


@pytest.fixture
def card(monkeypatch):
    """Idles at 20 W. `work(watts)` draws that for 50 ms."""
    card = FakeCard(monkeypatch, lambda _: card.load_w)
    card.load_w = 20

    def work(watts):
        card.load_w = watts
        card.clock.sleep(0.05)
        card.load_w = 20

    card.work = work
    return card


def measure(card, rounds=5, folder=None, light=60, during_heavy=lambda: None):
    workloads = {
        "light": Workload(lambda: card.work(light), 100),
        "heavy": Workload(lambda: (card.work(200), during_heavy()), 50),
    }
    runtime = RuntimeConfig(energy_rounds=rounds, energy_window_s=10)
    meter = Meter(UUID, clock=card.clock)
    return take_measurement(meter, workloads, CONDITIONS, runtime, Observer(), folder)


def test_rounds_are_interleaved_and_shuffled_and_give_the_known_joules(card):
    measurement = measure(card)
    orders = [[w.run for w in measurement.windows if w.round == number] for number in range(5)]
    assert {tuple(order) for order in orders} == {("light", "heavy"), ("heavy", "light")}
    assert len(measurement.idle) == 5
    assert min(window.seconds for window in measurement.windows) >= 10
    # 1,000 frames are 20 calls of 50 ms at 200 W, of which the idle card draws 20 W.
    expected = {"energy_j": 200, "net_energy_j": 180, "frames_per_s": 1000, "power_w": 200}
    expected["time_s"] = 1
    assert energy_of(measurement, "heavy").values == {
        name: pytest.approx(dict.fromkeys(range(5), value), rel=0.011)
        for name, value in expected.items()
    }


def test_a_negative_net_is_flagged_and_not_clamped(card):
    energy = energy_of(measure(card, 1, light=10), "light")
    assert energy.values["net_energy_j"][0] == pytest.approx(-5, rel=0.05)
    assert any("negative" in remark for remark in energy.remarks)


def test_a_throttled_window_is_kept_on_file_and_retried_after_a_pause(card):
    card.queries["CurrentClocksEventReasons"] = lambda _: 0x20 * (20 < card.clock.now() < 21)
    measurement = measure(card, 2)
    spoiled, retry, *rest = measurement.windows
    assert "throttled" in spoiled.readings["gpu"].spoiled
    assert (retry.run, retry.round, len(rest)) == (spoiled.run, 0, 3)
    energy = energy_of(measurement, spoiled.run)
    assert (len(energy.values["energy_j"]), energy.throttled) == (2, False)


def test_a_card_that_always_throttles_is_reported_so_after_bounded_retries(card):
    card.events = 0x40
    measurement = measure(card, 2)
    assert len(measurement.windows) == 4 + 2
    energy = energy_of(measurement, "heavy")
    assert energy.throttled
    assert energy.values["energy_j"] == pytest.approx({0: 200, 1: 200}, rel=0.011)


def test_an_oddity_of_the_idle_window_is_told(card):
    # The card settles for 10 s, and is then read at rest for 5 s.
    card.queries["CurrentClocksEventReasons"] = lambda _: 0x40 * (11 < card.clock.now() < 12)
    assert energy_of(measure(card, 1), "heavy").remarks == {
        "idle, for Net: throttled (hardware thermal slowdown)"
    }


def test_a_shared_card_stays_out_of_the_headline(card):
    card.queries["ComputeRunningProcesses"] = processes(1, 2)
    energy = energy_of(measure(card, 1), "heavy")
    assert energy.values == {}
    assert any("another process" in remark for remark in energy.remarks)


def test_a_lost_gpu_stops_the_rounds_and_keeps_the_earlier_ones(card, tmp_path):
    def fall_off_the_bus():
        card.lost = card.clock.now() > 50

    with pytest.raises(BenchError, match="GPU has been lost"):
        measure(card, folder=ResultsFolder(tmp_path), during_heavy=fall_off_the_bus)
    (measurement,) = ResultsFolder(tmp_path).measurements()
    assert measurement.windows[-1].readings["gpu"].reason == "the GPU was lost"
    assert list(energy_of(measurement, "heavy").values["energy_j"]) == [0]


@pytest.fixture
def on_card(card, monkeypatch):
    """Let the card read the CPU's runs: 100 W for 50 ms a trunk's call, and a head's step."""
    see, loss = PoseNetwork.see, HeadLessons.loss

    def open_meter(_):
        meter = Meter(UUID, clock=card.clock)
        meter.source, meter.sensors = "cpu", {"cpu": meter.sensors["gpu"]}
        return meter

    for module in (
        "execution.processes",
        "execution.runner",
        "execution.measuring",
        "evaluation.rounds",
    ):
        monkeypatch.setattr(f"spgnn_bench.{module}.open_meter", open_meter)
    monkeypatch.setattr(PoseNetwork, "see", lambda *given: card.work(100) or see(*given))
    monkeypatch.setattr("spgnn_bench.energy.batch.MAX_BATCH_CLIPS", 2)
    monkeypatch.setattr(HeadLessons, "loss", lambda *given: card.work(100) or loss(*given))
    return card


def test_joules_reach_the_table_and_conditions_never_share_a_column(on_card, dots, tmp_path):
    data, out = shutil.copytree(dots, tmp_path / "data"), tmp_path / "out"
    words = [
        "ablate",
        "--variants",
        "tdc,full",
        *tiny_flags(data, out, energy_rounds=2, energy_window_s=2),
    ]
    finished = succeed(*words)
    for row in csv_rows(out / "ablation.csv"):
        # 5 J for each batch of 8 frames, to within one tick of the 2 s window.
        # The trunk takes 6 steps and 2 validations, then describes 6 batches and 1 of validation.
        # The head takes 6 steps. A reading may be off by a tick of 10 J in each of these windows.
        assert float(row["energy_j"]) == pytest.approx(625, rel=0.05)
        assert float(row["train_energy_j"]) == pytest.approx(105, abs=20)
        assert row["energy_windows"] == "2"
    assert "shortened from the protocol's 5 rounds of 10 s" in " ".join(finished.out.split())
    succeed(*words)
    assert len(list(out.glob("measurements/*"))) == 1

    shutil.rmtree(data)
    succeed("measure", "--out", out, "--device", "cpu", "--batch", 1, "--rounds", 2, "--window", 2)
    for row in csv_rows(out / "ablation.csv"):
        assert (float(row["energy_j"]), row["energy_batch_clips"]) == (
            pytest.approx(1250, rel=0.05),
            "1",
        )
    report = succeed("report", "--out", out, "--format", "markdown").out
    tables = report.split("### Energy and speed")[1:]
    assert ["batches of 1 clip of" in table.split("###")[0] for table in tables] == [True, False]


def test_a_sensor_that_fails_loses_no_run_and_gives_no_zero(on_card, dots, tmp_path):
    on_card.queries |= dict.fromkeys(
        ("TotalEnergyConsumption", "FieldValues", "PowerUsage"), UNSUPPORTED
    )
    finished = succeed("ablate", "--variants", "tdc", *tiny_flags(dots, tmp_path, energy_rounds=2))
    (row,) = csv_rows(tmp_path / "ablation.csv")
    assert (row["status"], row["energy_j"], row["train_energy_j"]) == ("finished", "", "")
    assert "did not answer" in finished.out


def test_a_card_lost_in_training_keeps_that_stage_and_stops(on_card, dots, tmp_path):
    on_card.clock.listeners.append(lambda: setattr(on_card, "lost", on_card.clock.now() > 0.2))
    finished = cli("ablate", "--variants", "tdc,full", *tiny_flags(dots, tmp_path))
    assert (finished.status, "GPU has been lost" in finished.err) == (1, True)
    (record,) = (json.loads(path.read_text()) for path in tmp_path.glob("stages/*/record.json"))
    assert record["training"]["pieces"][0]["readings"]["cpu"]["joules"] is None


def test_without_a_sensor_measure_times_the_networks_and_says_so(ablated):
    finished = succeed("measure", "--out", ablated, "--device", "cpu", "--rounds", 1)
    assert "Energy is not measured" in finished.err
    for row in csv_rows(ablated / "ablation.csv"):
        assert (row["energy_j"], float(row["frames_per_s"]) > 0) == ("", True)
    assert "cannot be trusted" in succeed("doctor", "--device", "cpu").out


def test_any_callable_can_be_measured(on_card):
    figures = api.measure_callable(lambda: on_card.work(200), frames=50, device="cpu", rounds=2)
    assert figures["energy_j"] == pytest.approx(200, rel=0.011)
    assert figures["energy_j_ci95"] < 20


def build_search(card, seconds_of, error=None):
    """A call on `clips` takes `seconds_of(clips)`. Above 4 clips it raises `error`, if given."""

    def build_workload(clips):
        if error and clips > 4:
            raise error
        return Workload(lambda: card.clock.sleep(seconds_of(clips)), clips)

    return BatchSearch(Meter(UUID, clock=card.clock), build_workload, is_batch_too_large)


def test_batch_search_doubles_until_the_gain_is_2_percent_or_less(card):
    # Doubling n clips gains 1 / (2n + 1): 11% at 4, 6% at 8, 3.0% at 16 and 1.5% at 32.
    search = build_search(card, lambda clips: 0.01 * (1 + clips))
    # 64 is the fastest that is tried, and 32 the smallest within 2% of it.
    assert search.find_fastest_batch() == (32, False)
    assert [search.check_fixed_batch(clips) for clips in (4, 8)] == [(4, True), (8, False)]


def test_batch_search_passes_one_stall_and_returns_the_fastest(card):
    # 1, 2, 4, 8 and 16 clips make 50, 40, 100, 73 and 80 clips a second.
    search = build_search(card, {1: 0.02, 2: 0.05, 4: 0.04, 8: 0.11, 16: 0.2}.get)
    assert search.find_fastest_batch() == (4, False)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("FIND was unable to find an engine to execute this computation"),
        RuntimeError("Expected canUse32BitIndexMath(input) && canUse32BitIndexMath(output)"),
        RuntimeError("input tensor must fit into 32-bit index math"),
    ],
)
def test_batch_search_takes_the_last_batch_that_worked(card, error):
    search = build_search(card, lambda clips: 0.01 * (1 + clips), error)
    assert search.find_fastest_batch() == (4, True)
    assert search.check_fixed_batch(4) == (4, True)


def test_batch_search_raises_other_errors(card):
    search = build_search(card, lambda _: 0.01, RuntimeError("shape mismatch"))
    with pytest.raises(RuntimeError, match="shape mismatch"):
        search.find_fastest_batch()
