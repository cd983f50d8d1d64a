"""The training loop of one stage: step, average, validate, keep the best."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch import Tensor

from spgnn_bench.errors import RunFailedError
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.model.neuron import Neuron
from spgnn_bench.runtime.compiling import WARM_UP_CALLS, compile_all_or_none
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.threads import on_one_thread
from spgnn_bench.store.records import Epoch, StageKind
from spgnn_bench.training.batches import Batch
from spgnn_bench.training.captured_step import CapturedStep
from spgnn_bench.training.lessons import Lessons
from spgnn_bench.training.optimiser import Optimiser
from spgnn_bench.training.side_thread import weight_gradients_aside

StepLoss = Callable[[Batch], Tensor]

# Looking at the loss makes the host wait for a GPU, so it is done seldom.
LOSS_CHECK_STEPS = 200


class Trainer:
    def __init__(
        self,
        kind: StageKind,
        network: PoseNetwork,
        lessons: Lessons,
        predictor_of: Callable[[PoseNetwork], Predictor],
        use_graph: bool = False,
    ) -> None:
        """With `use_graph`, each step is replayed as one CUDA graph."""
        self.kind, self.network, self.lessons = kind, network, lessons
        self.recipe, self.device = lessons.recipe, lessons.feed.device
        self._predictor_of = predictor_of
        learns = "" if lessons.trains_trunk else "head."
        parameters = {name: x for name, x in network.named_parameters() if name.startswith(learns)}
        self.optimiser = Optimiser(parameters, self.recipe)
        self.scaler = torch.amp.GradScaler(
            self.device.type, enabled=lessons.trains_trunk and network.conv_dtype == torch.float16
        )
        # A method of this class would form a reference cycle, and keep a finished stage in memory.
        self._loss: StepLoss = partial(lessons.loss, network)
        self.step_loss: StepLoss = self._loss
        self.compiled = False
        self._captured_step = CapturedStep() if use_graph else None
        self._collect: Callable[[], None] = lambda: None

        self.step = 0
        self._checked_step = 0
        self.epoch_loss = torch.zeros((), device=self.device)
        self.recent_loss: float | None = None
        self.history: list[Epoch] = []
        # A mask of infinities, as attention has, would average to NaN.
        self.average = {
            name: x.clone()
            for name, x in network.state_dict().items()
            if name.startswith(learns) and x.is_floating_point() and x.isfinite().all()
        }
        self.best_weights: dict[str, Tensor] = {}

    @property
    def best_epoch(self) -> Epoch:
        """Return the latest epoch with the highest validation accuracy: the last, without any."""
        validated = [epoch for epoch in self.history if epoch.val_accuracy is not None]
        return max(validated or self.history, key=lambda e: (e.val_accuracy or 0, e.epoch))

    @property
    def recent_accuracy(self) -> float | None:
        validated = (epoch.val_accuracy for epoch in reversed(self.history))
        return next((accuracy for accuracy in validated if accuracy is not None), None)

    @property
    def is_synchronized(self) -> bool:
        """Whether the device has finished every step so far. A GPU has after a loss check."""
        return self.device.type == "cpu" or self._checked_step == self.step

    def warm_up(self, compile: bool, say: Callable[[str], None]) -> None:
        """Compile and autotune, leaving no trace on the stage."""
        if compile:
            # The compiler's own CUDA graphs cannot be nested in ours.
            use_graphs = self._captured_step is None
            compiled = compile_all_or_none(
                self.device, [self._loss], self._rehearse, say, use_graphs
            )
            if compiled:
                self.step_loss, self.compiled = compiled[0], True
        # cuDNN tunes itself for each new shape, once in a process. Inside the energy window,
        # that would be charged to the first rows of a table and not to the later ones.
        if self.device.type == "cuda":
            if not self.compiled:
                self._rehearse([self._loss])
            if self.lessons.validation:
                self.lessons.predict(self.predictor(), self.lessons.validation)

    def steps(self) -> Iterator[None]:
        """Train to the end, pausing after each step at a point from which it can resume."""
        recipe = self.recipe
        while self.step < recipe.steps:
            epoch = self.step // recipe.steps_per_epoch + 1
            end = epoch * recipe.steps_per_epoch
            with self._side_thread() as self._collect:
                for batch in self.lessons.at(range(self.step, end)):
                    self.learn(batch, recipe.rate(epoch))
                    self.step += 1
                    if self.step == end or self.step % LOSS_CHECK_STEPS == 0:
                        self._check_loss(epoch)
                    if self.step < end:
                        yield
            self._finish_epoch(epoch)
            yield

    def learn(self, batch: Batch, rate: float) -> None:
        if self._captured_step:
            self._captured_step.run_step(self._update_weights, batch, rate)
        else:
            self._update_weights(batch, rate)
        # The average reaches further back as training goes on.
        state, share = self.network.state_dict(), 1 / (1 + self.recipe.averaging * self.step)
        torch._foreach_lerp_(
            [*self.average.values()], [state[name] for name in self.average], share
        )

    def _update_weights(self, batch: Batch, rate: float) -> None:
        loss = self.step_loss(batch)
        self.epoch_loss += loss.detach()
        self.scaler.scale(loss).backward()
        self._collect()
        self.scaler.step(self.optimiser, rate)  # type: ignore[arg-type]
        self.scaler.update()
        self.optimiser.zero_grad()

    def predictor(self) -> Predictor:
        """Return the network with its averaged weights, which are the ones that count."""
        return self._predictor_of(self.network.for_inference(self.average))

    def _check_loss(self, epoch: int) -> None:
        steps = self.step - (epoch - 1) * self.recipe.steps_per_epoch
        self.recent_loss = float(self.epoch_loss) / steps
        self._checked_step = self.step
        if not math.isfinite(self.recent_loss):
            raise RunFailedError(
                f"its loss became NaN in epoch {epoch}. Try a lower --set learning_rate"
            )

    def _side_thread(self) -> AbstractContextManager[Callable[[], None]]:
        if self.lessons.trains_trunk and on_one_thread(self.device) and not self.compiled:
            return weight_gradients_aside(self.network)
        return nullcontext(lambda: None)

    def _rehearse(self, step_losses: Sequence[StepLoss]) -> None:
        weights = self._copy_weights({})
        cards = [self.device] if self.device.type == "cuda" else []
        try:
            with torch.random.fork_rng(cards):
                for batch in self.lessons.at(range(WARM_UP_CALLS)):
                    step_losses[0](batch).backward()
                    self.optimiser.zero_grad()
        finally:
            self.optimiser.zero_grad()
            self.network.load_state_dict(weights)

    def _finish_epoch(self, number: int) -> None:
        accuracy = trunk_accuracy = None
        if number in self.recipe.validated_epochs and (views := self.lessons.validation):
            predictions = self.lessons.predict(self.predictor(), views)
            accuracy, trunk_accuracy = (views.judge(pose).accuracy() for pose in predictions)
        neurons = {name: m for name, m in self.network.named_modules() if isinstance(m, Neuron)}
        logits = [self.average.get(f"{name}.tau_th_logit") for name in neurons]
        epoch = Epoch(
            stage=self.kind,
            epoch=number,
            loss=float(self.epoch_loss) / self.recipe.steps_per_epoch,
            learning_rate=self.recipe.rate(number),
            val_accuracy=accuracy,
            val_trunk_accuracy=trunk_accuracy,
            tau_th=[logit.sigmoid().item() for logit in logits if logit is not None],
        )
        self.history.append(epoch)
        self.epoch_loss.zero_()
        if self.best_epoch is epoch:
            self.best_weights = self._copy_weights(self.average)
        self.lessons.after_epoch(number, self.predictor)

    def _copy_weights(self, changes: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: x.clone() for name, x in (self.network.state_dict() | changes).items()}
