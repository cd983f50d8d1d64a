"""What comes before training, wherever it is done: telling the user, and laying out the folder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from shutil import which

import torch

from spgnn_bench.analysis.naming import title_of
from spgnn_bench.config.studies import Study
from spgnn_bench.errors import InputError
from spgnn_bench.execution.testability import announce_untestable_claims
from spgnn_bench.execution.time_estimate import estimate_time
from spgnn_bench.observer import Observer, duration
from spgnn_bench.paths import check_readable
from spgnn_bench.planning.options import RunOptions, SlurmOptions
from spgnn_bench.planning.plan import Plan, check_request, make_plan
from spgnn_bench.planning.stages import StageSpec
from spgnn_bench.runtime.compiling import NO_TRITON, has_triton
from spgnn_bench.runtime.device import (
    choose_devices,
    choose_number_format,
    device_name,
    open_meter,
    using,
)
from spgnn_bench.store.folder import FAILURE, SLURM_JOB
from spgnn_bench.store.records import Experiment


def prepare(
    studies: Sequence[Study],
    options: RunOptions,
    observer: Observer,
    slurm: SlurmOptions | None = None,
    can_download: bool = True,
) -> tuple[Plan, list[torch.device]]:
    """Return the plan, and the devices here that will carry it out: none, for a cluster."""
    dtype = check_request(studies, options).runtime.dtype
    if slurm and slurm.device(options.device) == "cuda":
        # The login node cannot see the cards. A worker whose card lacks bf16 says so.
        plan = make_plan(
            studies, options, "cuda", "bf16" if dtype == "auto" else dtype, can_download
        )
        _announce(plan, "one GPU for each SLURM job", observer)
        announce_untestable_claims(plan, has_sensor=True, observer=observer)
        return plan, []
    devices = choose_devices("cpu" if slurm else options.device)
    formats = {choose_number_format(dtype, device) for device in devices}
    if len(formats) > 1:
        raise InputError("These cards differ in their number formats. Choose one with --set dtype.")
    plan = make_plan(studies, options, devices[0].type, formats.pop(), can_download)
    for number_format in {spec.number_format for spec in plan.job.runs}:
        for device in devices:
            choose_number_format(number_format, device)
    with using(torch.device("cpu"), plan.job.runs[0].settings, training=True):
        where = ", ".join(f"{device} ({device_name(device)})" for device in devices)
    _announce(plan, "CPUs of SLURM jobs" if slurm else where, observer)
    if options.device == "auto" and not slurm and devices[0].type == "cpu" and which("nvidia-smi"):
        observer.say("This torch cannot use the NVIDIA driver here. See `spgnn-bench doctor`.")
    if devices[0].type == "cuda" and plan.pending() and not has_triton():
        observer.say(f"{NO_TRITON}.")
    has_sensor = bool(slurm or open_meter(devices[0]).main_sensor)
    announce_untestable_claims(plan, has_sensor, observer)
    return plan, [] if slurm else devices


def _compare_with_fast_profile(
    plan: Plan,
    studies: Sequence[Study],
    options: RunOptions,
    devices: Sequence[torch.device],
    observer: Observer,
) -> None:
    if (estimate := estimate_time(plan, devices)) is None:
        return
    caveat = " Compiling should shorten it." if estimate.will_compile else ""
    observer.say(
        f"Time estimate: about {duration(estimate.total_s)} in all, from a few timed steps.{caveat}"
    )
    number_format = choose_number_format(plan.job.runs[0].settings.runtime.dtype, devices[0])
    fast_plan = make_plan(studies, replace(options, profile="fast"), devices[0].type, number_format)
    if fast_estimate := estimate_time(fast_plan, devices):
        observer.say(
            f"With --profile fast: about {duration(fast_estimate.total_s)}. That trains the same "
            "networks by a shorter recipe, and is not a reproduction."
        )


def announce_paper_estimate(
    plan: Plan,
    studies: Sequence[Study],
    options: RunOptions,
    devices: Sequence[torch.device],
    observer: Observer,
) -> None:
    """Say how long a plan under `paper` takes here, and how long `fast` would."""
    if plan.experiments[0].profile != "paper":
        return
    try:
        _compare_with_fast_profile(plan, studies, options, devices, observer)
    except Exception as error:  # A row that cannot be timed fails in its own stage, and alone.
        cause = str(error).partition("\n")[0]
        observer.say(f"Cannot estimate the time: {cause}")


def _announce(plan: Plan, where: str, observer: Observer) -> None:
    data, runs, pending = plan.experiments[0].data, plan.job.runs, plan.pending()
    settings, length = runs[0].settings, runs[0].settings.data.clip_frames
    for experiment in plan.experiments:
        title, labels = title_of(experiment), ", ".join(row.label for row in experiment.rows)
        observer.say(f"{'Rows' if title == labels else title}: {labels}")
    frames = ", ".join(f"{count:,} {split}" for split, count in data.frames.items())
    observer.say(
        f"Data: {data.name} ({'synthetic' if data.synthetic else data.format}); {frames} frames"
    )
    for note in data.notes:
        observer.say(note)
    steps = next(spec.steps for spec in plan.job.stages if spec.kind in ("trunk", "network"))
    epochs = settings.training.epochs
    observer.say(
        f"Profile: {runs[0].profile}; {settings.data.crop_px} px, "
        f"{epochs} epoch{'s' * (epochs > 1)}, {steps:,} step{'s' * (steps > 1)} "
        f"of {settings.batch_frames} " + ("stills" if length == 1 else f"frames; clips of {length}")
    )
    observer.say(f"Device: {where}; {runs[0].number_format}")
    kinds = Counter(spec.kind for spec in pending)
    unfinished = kinds.pop("evaluation", 0)
    observer.say(f"Runs: {unfinished} to train, {len(runs) - unfinished} already finished")
    if unfinished:
        counts = (f"{count} {kind}{'s' * (count > 1)}" for kind, count in kinds.items())
        observer.say(f"Stages to train: {', '.join(counts) or 'none; only scoring is left'}")
    for path, cause in plan.folder.damaged.items():
        # An unreadable file may be intact, and training again would overwrite it.
        check_readable(path)
        observer.say(f"Cannot read {path} ({cause}), so it is made again.")


def begin(plan: Plan, pending: Sequence[StageSpec]) -> None:
    """Record the experiments, and give each failed stage another chance."""
    folder = plan.folder
    folder.require_writable()
    for experiment in plan.experiments:
        if folder.experiment(experiment.id) is None:
            check_readable(folder.get_record_path(Experiment, experiment.id))
            folder.save(experiment)
        folder.note_asked_for(experiment.id)
    with folder.writing():
        for spec in pending:
            for name in (FAILURE, SLURM_JOB):
                (folder.place(spec.record, spec.id) / name).unlink(missing_ok=True)
