"""The workload on pfl: one single-threaded process a core, sharing each round's devices and its test."""

import dataclasses
import functools
import os
import subprocess
import sys
import tempfile

import numpy as np
import torch
from peers import workload


class Classifier(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.layers = workload.make_model(name)

    def loss(self, inputs, targets):
        return torch.nn.functional.cross_entropy(self.layers(inputs), targets)

    def metrics(self, inputs, targets):
        from pfl.metrics import Weighted

        with torch.inference_mode():
            return {
                "accuracy": Weighted((self.layers(inputs).argmax(1) == targets).sum().item(), len(targets))
            }


def work(arguments) -> None:
    # pfl joins its process group on import. Meeting in a file opens no port beyond loopback.
    torch.distributed.init_process_group = functools.partial(
        torch.distributed.init_process_group,
        init_method=f"file://{os.environ['MEETING_FILE']}",
        rank=int(os.environ["RANK"]),
        world_size=arguments.workers,
    )
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.internal.ops import all_reduce_metrics
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    class TrainOnly(FederatedAveraging):
        """pfl would also test each device before and after its first round, which is not part of the work."""

        def get_next_central_contexts(self, *given):
            contexts, model, metrics = super().get_next_central_contexts(*given)
            return (
                contexts and [dataclasses.replace(one, do_evaluation=False) for one in contexts],
                model,
                metrics,
            )

    class Test(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            metrics = all_reduce_metrics(model.evaluate(test_share, eval_params=test_params))
            record.end_round(float(metrics["accuracy"].overall_value))
            return False, Metrics()

    np.random.seed(0)
    torch.manual_seed(0)
    record, module = workload.Record(), Classifier(arguments.model)
    model = PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1.0))
    test_share = Dataset(workload.load(arguments.data, "t10k")).get_worker_partition()
    test_params = NNEvalHyperParams(local_batch_size=workload.TEST_BATCH)
    devices = FederatedDataset(
        lambda device: Dataset(workload.shuffled_share(arguments.data, device, arguments.devices)),
        get_user_sampler("minimize_reuse", list(range(arguments.devices))),
    )
    TrainOnly().run(
        NNAlgorithmParams(arguments.rounds, arguments.rounds, arguments.devices, val_cohort_size=0),
        SimulatedBackend(devices, devices),
        model,
        NNTrainHyperParams(
            local_batch_size=workload.BATCH, local_num_epochs=1, local_learning_rate=arguments.lr
        ),
        test_params,
        callbacks=[Test()],
        send_metrics_to_platform=False,
    )
    if os.environ["RANK"] == "0":
        record.print()


def main() -> None:
    """The first process starts the others as torchrun would, without a launcher's start-up time."""
    arguments, others = workload.read_arguments(), []
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        if "RANK" not in os.environ:
            os.environ.update(
                TORCHELASTIC_RUN_ID="benchmark",
                WORLD_SIZE=str(arguments.workers),
                RANK="0",
                MEETING_FILE=f"{folder}/meeting",
                GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
            )
            command = [sys.executable, "-m", "peers.on_pfl", *sys.argv[1:]]
            others = [
                subprocess.Popen(command, env=os.environ | {"RANK": str(rank)})
                for rank in range(1, arguments.workers)
            ]
        try:
            work(arguments)
            torch.distributed.barrier()
            torch.distributed.destroy_process_group()
        except BaseException:
            for other in others:
                other.kill()
            raise
        if any(other.wait() for other in others):
            sys.exit("a pfl worker failed")


if __name__ == "__main__":
    main()
