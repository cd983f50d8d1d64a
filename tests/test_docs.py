import re
import shlex
from pathlib import Path

import pytest

from spgnn_bench.analysis.quantities import QUANTITIES
from spgnn_bench.config import PROFILES, SECTION_OF, resolve
from spgnn_bench.config.variants import built_in, load_variant
from tests.conftest import create_published_model, csv_rows, succeed, tiny_flags

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(*names):
    return "".join((ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8") for name in names)


def test_the_table_of_settings_has_every_key_with_its_values():
    rows = re.findall(
        r"^\| `(\w+)` \|" + r" (\S*?) ?\|" * len(PROFILES), text_of("settings"), re.MULTILINE
    )
    assert {key for key, *_ in rows} == set(SECTION_OF)
    for key, *stated in rows:
        section = SECTION_OF[key]
        actual = [str(resolve(name).model_dump()[section][key]).lower() for name in PROFILES]
        assert stated == (
            [""] * len(PROFILES) if key in load_variant("full").settings else actual
        ), key


def test_every_column_and_study_is_documented():
    text = text_of("metrics", "results", "studies")
    assert [name for name in (*QUANTITIES, *built_in("studies")) if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_documented_study_file_runs(dots, tmp_path):
    (tmp_path / "steps.toml").write_text(
        re.search(r"```toml\n(.*?)```", text_of("studies"), re.S)[1]
    )
    finished = succeed("study", tmp_path / "steps.toml", *tiny_flags(dots, tmp_path))
    assert [row["label"] for row in csv_rows(tmp_path / "steps.csv")] == ["full", "4 steps"]
    assert "Firing rate" in finished.out


def test_the_way_from_a_neuron_to_a_table_runs_as_written(dots, tmp_path, monkeypatch):
    create_published_model("mobilenetv3_small_100.lamb_in1k")
    monkeypatch.chdir(tmp_path)
    page, said = text_of("own-paper"), {}
    for name, content in re.findall(r"as `([\w.]+)`:\n\n```\w+\n(.*?)```", page, re.S):
        Path(name).write_text(content)
    for line in re.findall(r"^spgnn-bench (.*)", page, re.MULTILINE):
        command, _, file = line.partition(" > ")
        words = shlex.split(command)
        small = tiny_flags(dots, "results") if words[0] in ("sweep", "study") else []
        finished = succeed(*words, *small)
        said[words[0]] = finished.err
        Path(file or "printed").write_text(finished.out)
    assert "Stages to train: 6 trunks, 9 heads\n" in said["sweep"]
    assert "3 already finished" in said["study"]
    soft = csv_rows(Path("results/paper.csv"))[1]
    assert 0 < float(soft["firing_rate"]) < 1 and 0 < float(soft["trunk_firing_rate"]) < 1
    assert re.findall(r"^(\w+) &", Path("table.tex").read_text(), re.M) == [
        "Variant",
        "full",
        "soft",
        "hard",
        "mobilenet",
    ]
    assert Path("soft.onnx").stat().st_size > 10_000
