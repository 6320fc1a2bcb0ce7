"""The workload on Flower's simulation runtime: a single-threaded Ray actor a core, and tests on all cores."""

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from peers import workload

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    torch.set_num_threads(1)
    config, node = message.content["config"], context.node_config
    model = workload.make_model(config["model"])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    images, labels = workload.shuffled_share(config["data"], node["partition-id"], node["num-partitions"])
    optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"])
    for inputs, targets in zip(images.split(workload.BATCH), labels.split(workload.BATCH), strict=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    reply = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": len(labels)}),
    }
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def aggregate(grid: Grid, context: Context) -> None:
    arguments, record = workload.read_arguments(), workload.Record()
    torch.set_num_threads(arguments.workers)  # as our aggregator does; the actors are idle meanwhile
    model = workload.make_model(arguments.model)
    images, labels = workload.load(arguments.data, "t10k")

    def test(number: int, arrays: ArrayRecord) -> None:
        if number > 0:
            model.load_state_dict(arrays.to_torch_state_dict())
            with torch.inference_mode():
                outputs = torch.cat([model(batch) for batch in images.split(workload.TEST_BATCH)])
            record.end_round((outputs.argmax(1) == labels).float().mean().item())

    strategy = FedAvg(
        fraction_evaluate=0, min_train_nodes=arguments.devices, min_available_nodes=arguments.devices
    )
    config = ConfigRecord({"data": arguments.data, "model": arguments.model, "lr": arguments.lr})
    strategy.start(
        grid, ArrayRecord(model.state_dict()), arguments.rounds, train_config=config, evaluate_fn=test
    )
    record.print()


if __name__ == "__main__":
    arguments = workload.read_arguments()
    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
        "init_args": {"num_cpus": arguments.workers, "log_to_driver": False},
    }
    run_simulation(server, client, arguments.devices, backend_config=backend)
