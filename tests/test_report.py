import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from spgnn_bench import api
from spgnn_bench.analysis.naming import distinctions, is_reproduction, title_of
from spgnn_bench.analysis.results import load_results
from spgnn_bench.config.variants import built_in
from spgnn_bench.observer import Observer
from spgnn_bench.report import figures
from spgnn_bench.report.document import Cell, Claims, Judged, Table
from spgnn_bench.report.figures.canvas import colours_of
from spgnn_bench.report.figures.charts import accuracy_and_cost, front_of
from spgnn_bench.report.figures.claims import pages
from spgnn_bench.report.formats import latex
from spgnn_bench.report.tables import main_table
from spgnn_bench.store.folder import ResultsFolder
from tests.conftest import cli, csv_rows, succeed, tiny_flags
from tests.scenes import write_folder

HOSTILE = r"=a|b_&<script>*c* $x$ [red]\d{"


def report(out, format, *words):
    return succeed("report", "--out", out, "--format", format, *words).out


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    root = tmp_path_factory.mktemp("hostile")
    data = write_folder(root / "data").rename(root / "=数据_&é<b>%")
    (root / "mine.toml").write_text(
        f"base = 'full'\nlabel = '{HOSTILE}'\ndescription = \"\\u001b[2J\\n#\""
    )
    succeed(
        "ablate",
        "--variants",
        f"tdc,{root / 'mine.toml'}",
        "--seeds",
        2,
        *tiny_flags(data, root / "out"),
    )
    return root / "out"


def test_names_stay_text_in_html_and_markdown(hostile):
    markdown = MarkdownIt("commonmark", {"html": True}).enable("table")
    for html in (report(hostile, "html"), markdown.render(report(hostile, "markdown"))):
        page = Page(html)
        assert HOSTILE in page.texts
        assert not {"script", "em"} & {tag for tag, _ in page.tags}


def test_names_stay_text_in_a_spreadsheet_a_terminal_and_json(hostile):
    row = csv_rows(report(hostile, "csv"))[1]
    assert (row["label"], row["data"]) == (f"'{HOSTILE}", "'=数据_&é<b>%")
    assert json.loads(report(hostile, "json"))["experiments"][0]["rows"][1]["label"] == HOSTILE
    terminal = report(hostile, "terminal")
    assert "[red]" in terminal
    assert "\x1b" not in terminal


def test_names_stay_text_in_latex(hostile):
    name = r"=a\textbar{}b\_\&\textless{}script\textgreater{}{*}c{*} "
    name += r"\$x\$ {[}red{]}\textbackslash{}d\{ &"
    assert name in report(hostile, "latex", "--no-figures")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(hostile):
    (hostile / "report.tex").write_text(report(hostile, "latex"), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    finished = subprocess.run(
        command, cwd=hostile, capture_output=True, text=True, errors="replace"
    )
    assert finished.returncode == 0, finished.stdout[-2000:]
    assert "skeletons.pdf" in finished.stdout.replace("\n", "")


@pytest.fixture(scope="module")
def everything(dots, tmp_path_factory):
    out = tmp_path_factory.mktemp("everything")
    succeed("study", "all", "--seeds", 2, *tiny_flags(dots, out))
    return out


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.filterwarnings("error:constrained_layout")
def test_the_figures_of_a_large_sweep_fit_their_pages(dots, tmp_path):
    grid = ["tau_m=1.5,2,3", "v_th=0.5,0.7,1,1.5,2", "rho=0.2,0.5"]
    succeed("sweep", *grid, *tiny_flags(dots, tmp_path, epochs=1))
    (tmp_path / "report.tex").write_text(text := report(tmp_path, "latex"), encoding="utf-8")
    assert "the first 9 of 30 rows" in text
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "report.tex"], cwd=tmp_path)
    assert b"skeletons.pdf" in log.replace(b"\n", b"") and rb"Overfull \vbox" not in log


def test_many_claims_are_dealt_evenly_over_pages():
    judged = [Judged(f"claim {n}", "", "supported", [], []) for n in range(70)]
    untested = Judged("other", "", "not tested", [], [])
    # Each takes 1.7 lines, so 119 in all, and a page has 54.
    dealt = pages(Claims("", [untested, *judged], [], [], []))
    assert ([*map(len, dealt)], [x for page in dealt for x in page]) == ([23, 23, 24], judged)


def test_latex_sets_a_minus_sign_and_leaves_hyphens():
    table = Table("", ["", ""], [[Cell("1-2-3"), Cell("-0.009", "0.002")]])
    assert r"1-2-3 & $-$0.009\," in latex.fragment([table])


def test_all_studies_share_their_stages_and_every_claim_without_a_sensor_is_worked_out(everything):
    # 5 variants, 3 more ratios, ReLU, 2 dilations, anchored, 2 controls, MovePose, 4 shares of
    # labels, the spiking trunk, tdc, rfm and full end to end, 5 with lost frames, and
    # narrow, int8, every-third and three gated rows.
    assert len(list(everything.glob("runs/*/record.json"))) == 2 * 34
    # 13 trunks, 20 heads and 7 whole networks.
    assert len(list(everything.glob("stages/*/record.json"))) == 2 * 40
    assert len(list(everything.glob("*.csv"))) == len(built_in("studies")) - 1 == 12
    claims = json.loads(report(everything, "json"))["claims"]
    open_ones = (c for c in claims if not c["comparisons"] and c["study"] != "baselines")
    assert {c["metric"] for c in open_ones} == {"energy_j", "time_s"}
    assert not any(claim["reproduction"] for claim in claims)


def test_the_terminal_report_fits_80_columns_and_ends_with_how_to_repeat_it(everything):
    tables, _, ending = report(everything, "terminal", "--layers").rpartition("To repeat this")
    assert max(map(len, tables.splitlines())) <= 80
    assert "spgnn-bench study controls --data dots --profile quick --seeds 2 --set" in ending
    assert "head.layers.0.neuron" in tables


def test_the_page_holds_its_figures_which_are_also_saved(dots, ablated):
    succeed("ratio-sweep", "5:6", *tiny_flags(dots, ablated))
    page = Page(report(ablated, "html"))
    links = [
        value for _, found in page.tags for key, value in found.items() if key in ("src", "href")
    ]
    assert all(link.startswith(("data:image/png", "#")) for link in links)
    claims = json.loads(report(ablated, "json"))["claims"]
    undecided = {"claims"} if {c["verdict"] for c in claims} == {"not tested"} else set()
    for suffix in ("png", "pdf"):
        kinds = {path.stem.rpartition("-")[2] for path in ablated.glob(f"figures/*.{suffix}")}
        assert kinds == {"curves", "energy", "sweep", "spikes", "skeletons", "claims"} - undecided


def test_claims_of_studies_that_were_not_run_are_not_tested(ablated):
    claims = json.loads(report(ablated, "json"))["claims"]
    assert {c["study"] for c in claims if c["comparisons"]} == {"ablation"}
    text = " ".join(report(ablated, "terminal").split())
    assert ("activation, baselines, controls" in text, "ELU drops" in text) == (True, False)
    assert {c["study"] for c in claims} == set(built_in("studies"))


@pytest.mark.parametrize("damage", [b"", b'{"format_version": 1}', b"[1]", b"\xff\x00"])
def test_a_damaged_record_is_named_left_out_and_trained_again(dots, ablated, damage):
    experiment = json.loads(next(ablated.glob("experiments/*")).read_text())
    (record := ablated / "runs" / experiment["rows"][2]["runs"][1] / "record.json").write_bytes(
        damage
    )

    finished = succeed("report", "--out", ablated, "--format", "csv")

    assert str(record) in finished.err
    assert [row["seeds"] for row in csv_rows(finished.out)] == ["2", "2", "1", "2", "2"]
    assert "rfm (1 of 2 seeds)" in report(ablated, "markdown")
    assert "1 to train" in succeed("ablate", "--seeds", 2, *tiny_flags(dots, ablated)).err


def test_two_data_sets_copied_into_one_folder_give_two_tables(ablated, tmp_path):
    other = write_folder(tmp_path / "other", frames=6)
    succeed("ablate", "--variants", "full", *tiny_flags(other, tmp_path / "elsewhere"))
    shutil.copytree(tmp_path / "elsewhere", ablated, dirs_exist_ok=True)
    titles = re.findall(r"### (Ablation|Claims|full).*?: (\w+)", report(ablated, "markdown"))
    assert titles == [("full", "other"), ("Ablation", "dots"), ("Claims", "dots")]


def test_a_head_that_harms_its_trunk_is_pointed_out(ablated):
    for path in ablated.glob("runs/*/record.json"):
        record = json.loads(path.read_text())
        harm = 0.03 + record["seed"] / 1e4 if record["variant"] == "rfm" else 0
        record["test"] |= {"trunk_accuracy": 0.5, "accuracy": 0.5 - harm, "mean_pose_accuracy": 0}
        path.write_text(json.dumps(record))
    assert re.findall(r"The head of (\w+) scores (\S+)", report(ablated, "markdown")) == [
        ("rfm", "0.030")
    ]
    assert "but the head of rfm costs its own trunk 0.030" in report(ablated, "markdown")


def test_the_report_answers_first_defines_once_and_is_short(dots, ablated):
    for words in (["ratio-sweep"], ["study", "controls"]):
        succeed(*words, "--seeds", 2, *tiny_flags(dots, ablated))
    for path in ablated.glob("runs/*/record.json"):
        record = json.loads(path.read_text())
        score = 0.5 + record["seed"] / 1e3 * len(record["variant"]) / 16
        record["test"] |= {
            "accuracy": score + 0.2 * (record["variant"] != "tdc"),
            "mean_pose_accuracy": 0,
        }
        record["test"]["trunk_accuracy"] = record["test"]["accuracy"]
        path.write_text(json.dumps(record))
    text = report(ablated, "terminal")
    assert len(text.splitlines()) < 120
    opening = " ".join(text.partition("Ablation: dots")[0].split())
    assert "Supported: “Dilating layers 7 to 11 raises accuracy”" in opening
    for format in ("terminal", "markdown", "html"):
        text = " ".join(report(ablated, format, "--details").split())
        assert (text.count("(PCK@0.1)"), text.count("Studies not run")) == (1, 1)
        assert "Table 4" not in text
    assert len(list(ablated.glob("figures/*-claims.png"))) == 1


def test_an_experiment_is_told_apart_by_its_own_settings_alone(dots, ablated):
    for change in ({"tau_m": 3}, {"rho": 0.2}):
        succeed("ablate", "--seeds", 2, *tiny_flags(dots, ablated, **change))
    told = distinctions(load_results(ResultsFolder(ablated), Observer())).values()
    assert [x.partition("; ")[2] for x in told] == ["default settings", "tau_m=3.0", "rho=0.2"]


def test_a_table_to_paste(dots, ablated):
    for path in ablated.glob("runs/*/record.json"):
        record = json.loads(path.read_text())
        record["data"]["notes"] = ["Uses fold 1 of 1, 2. Choose with --set fold=NAME."]
        path.write_text(json.dumps(record))
    succeed("ablate", "--variants", "tdc", *tiny_flags(dots, ablated, epochs=1))
    (five,) = (path.stem for path in ablated.glob("experiments/*") if 'spgnn"' in path.read_text())
    words = ("report", "--out", ablated, "--format", "latex", "--columns", "map,energy_j,params")
    last = succeed(*words, "--experiment", "ablation")
    assert (f"Not showing {five[:8]}" in last.err, "epochs=2" in last.err) == (True, True)
    assert r"\caption{tdc: dots" in last.out
    table = succeed(*words, "--experiment", five[:6]).out
    assert r"Variant & mAP & Parameters \\" in table and "Uses fold 1" in table
    assert (table.count(r"\begin{table}"), rf"\label{{tab:ablation-{five[:8]}}}" in table) == (
        1,
        True,
    )
    assert not re.search("Ours|spgnn-bench|-{}-|documentclass|Repeat the command", table)
    cli(*words, "--experiment", "ablaton").refused("Did you mean 'ablation'")
    cli("report", "--out", ablated, "--columns", "acuracy").refused("Did you mean 'accuracy'")
    if shutil.which("pdflatex"):
        paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        (ablated / "paper.tex").write_text(rf"{paper}{table}\end{{document}}")
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=ablated, check=True)


def test_a_table_is_the_papers_only_with_its_rows_data_and_settings(ablated):
    (experiment,) = ResultsFolder(ablated).experiments()
    data = experiment.data.model_copy(update={"whole_human36m": True})
    true = experiment.model_copy(update={"data": data, "profile": "paper", "overrides": {}})
    fewer = true.model_copy(update={"rows": true.rows[::4]})
    titles = [*map(title_of, (experiment, true, fewer))]
    assert titles == ["Ablation", "Ablation (the paper's Table 4)", "tdc, full"]
    mine = [true.rows[0].model_copy(update={"variant": "mine"})]
    changes = [{}, {"study": "evaluation"}, {"study": "sweep"}, {"rows": mine}]
    found = [is_reproduction(true.model_copy(update=change)) for change in changes]
    assert found == [True, False, False, False]


def test_the_papers_claims_are_not_judged_on_other_networks(dots, tmp_path):
    succeed(
        "ablate",
        "--variants",
        "rfm,spgnn",
        "--seeds",
        2,
        *tiny_flags(dots, tmp_path, neuron="relu"),
    )
    (claim,) = (c for c in json.loads(report(tmp_path, "json"))["claims"] if c["comparisons"])
    assert claim["remark"] == "with neuron=relu, these are not the paper's networks"


def test_a_row_keeps_its_colour_and_the_front_is_the_unbeaten(everything):
    shown = load_results(ResultsFolder(everything), Observer())
    colours = colours_of(shown)
    drawn = {}
    for results in shown:
        (legend,) = accuracy_and_cost(results, colours)[0].legends
        for handle, text in zip(legend.legend_handles, legend.texts, strict=True):
            drawn.setdefault(text.get_text(), set()).add(handle.get_color())
    assert all(len(used) == 1 for used in drawn.values())
    assert front_of([(3, 0.5), (1, 0.4), (2, 0.4), (4, 0.45), (3, 0.3)]) == [(1, 0.4), (3, 0.5)]


def test_a_figure_is_drawn_again_only_if_it_is_damaged_or_outdated(dots, ablated, monkeypatch):
    first, drawn, render = report(ablated, "html"), [], figures.render_picture

    def noting(figure, name, *rest):
        drawn.append(name.rpartition("-")[2])
        return render(figure, name, *rest)

    monkeypatch.setattr(figures, "render_picture", noting)
    assert (report(ablated, "html"), drawn) == (first, [])
    for pattern in ("*-curves.png", "*-spikes.pdf"):
        (path,) = ablated.glob(f"figures/{pattern}")
        path.write_bytes(path.read_bytes()[:-20])
    assert (report(ablated, "html"), drawn) == (first, ["curves", "spikes"])
    succeed("measure", "--out", ablated, "--rounds", 1, "--batch", 1, "--device", "cpu")
    assert "energy" not in drawn
    report(ablated, "html")
    assert "energy" in drawn


def test_a_lead_in_speed_within_the_drift_is_not_bold(ablated):
    (results,) = api.measure(ablated, rounds=1, batch=1, device="cpu").experiments

    def bold(first_speed):
        for row in results.rows:
            speed = first_speed if row is results.rows[0] else 100
            row.energy.values["frames_per_s"] = {n: speed + n * speed / 1e4 for n in range(5)}
            row.energy.launch_bound = False
        return main_table(results, ["frames_per_s"]).rows[0][1].bold

    assert (bold(101), bold(103)) == (False, True)
