import json

import pytest

from tests.conftest import cli, csv_rows, succeed, tiny_flags


def test_a_sweep_of_a_heads_setting_trains_no_trunk_and_draws_its_plot(dots, ablated):
    finished = succeed("sweep", "tau_m=1.5,2,4", *tiny_flags(dots, ablated))
    assert "Stages to train: 2 heads\n" in finished.err
    rows = csv_rows(ablated / "sweep.csv")
    assert [(row["tau_m"], row["label"]) for row in rows][:2] == [
        ("1.5", "tau_m=1.5"),
        ("2.0", "tau_m=2"),
    ]
    assert len(list(ablated.glob("figures/sweep-*-sweep.png"))) == 1
    assert (
        "spgnn-bench sweep tau_m=1.5,2.0,4.0 --variant full"
        in succeed("report", "--out", ablated).out
    )


def test_crop_size_and_number_format_are_swept_and_measured_as_such(dots, tmp_path):
    flags = tiny_flags(dots, tmp_path, crop_px=None, stored_px=None, dtype=None)
    succeed("sweep", "crop_px=16,72", "dtype=fp32,bf16", "--variant", "tdc", *flags)
    records = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/record.json")]
    found = {
        (*map(x["settings"]["data"].get, ("crop_px", "stored_px")), x["number_format"])
        for x in records
    }
    assert found == {(*size, name) for size in ((16, 96), (72, 108)) for name in ("fp32", "bf16")}
    succeed("measure", "--out", tmp_path, "--device", "cpu", "--rounds", 1, "--batch", 1)
    assert csv_rows(tmp_path / "sweep.csv")[0]["energy_number_format"] == "bf16 or fp32"
    succeed("report", "--out", tmp_path, "--format", "html")


def test_a_studys_grid_crosses_its_variants_and_takes_lists(dots, tmp_path):
    (tmp_path / "g.toml").write_text(
        'variants = ["rfm", "full"]\n[grid]\nmodule_dilations = [[1], [1, 2]]'
    )
    succeed("study", tmp_path / "g.toml", *tiny_flags(dots, tmp_path))
    rows = csv_rows(tmp_path / "g.csv")
    assert [float(row["receptive_field_px"]) for row in rows] == [127, 143] * 2
    assert rows[3]["label"] == "full module_dilations=[1,2]"


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (
            [
                f"{key}={','.join(map(str, range(2, 102)))}"
                for key in ("tau_m", "rho", "v_th", "width")
            ],
            "100,000,000 rows",
        ),
        (["tau_m"], "has no values"),
        (["tau_m=2,0"], "tau_m=0"),
        (["tau_m=2,2.0"], "Two rows"),
        (["taum=2,3"], "Did you mean 'tau_m'"),
        (["threads=1,2"], "changes no result"),
        (["dropout=0,0.5"], "changes nothing in full"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_made(dots, tmp_path, words, phrase):
    cli("sweep", *words, *tiny_flags(dots, tmp_path / "out")).refused(phrase)
    assert not (tmp_path / "out").exists()
