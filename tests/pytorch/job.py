"""job.py TASK MODEL NUMBER: things that a PyTorch job does. Each task is a function here."""

import os
import select
import sys
import threading
import time

import gpu
import models
import torch
from torch import nn
from torch.profiler import profile, record_function


def generate(model: nn.Module, count: int) -> None:
    tokens = torch.ones(1, 4, dtype=torch.long)
    if hasattr(model, "generate"):
        model.generate(tokens, min_new_tokens=count, max_new_tokens=count, pad_token_id=0)
        return
    with torch.inference_mode():
        for _ in range(count):
            tokens = torch.cat([tokens, model(tokens)[0][:, -1:].argmax(-1)], 1)


def beside_profiler(model: nn.Module, steps: int) -> None:
    """Trains, generates and replays a graph under torch.profiler, which writes profile.json."""
    optimizer = torch.optim.AdamW(model.parameters())
    gpu.pause_at("ready")
    with profile(record_shapes=True) as profiler, record_function("compared"):
        for tokens in models.batches(steps, workers=1):
            with record_function("step"):
                models.step(model, optimizer, tokens)
        generate(model, steps)
        replay = gpu.capture(lambda: models.loss_of(model, tokens).backward())
        for _ in range(steps):
            replay()
        gpu.synchronize()
    profiler.export_chrome_trace("profile.json")
    gpu.pause_at("done")


def train(model: nn.Module, steps: int) -> None:
    """Prints each loss. With no number of steps, it goes on until its input ends."""
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = next(models.batches(1))
    gpu.pause_at("ready")
    done = 0
    while done < steps or (steps == 0 and not select.select([0], [], [], 0)[0]):
        print(models.step(model, optimizer, tokens).hex(), flush=True)
        done += 1
        # Each fork is a chance to inherit a lock that a tracer holds.
        if steps == 0 and done % 20 == 0:
            with torch.random.fork_rng([]):
                list(models.batches(2, workers=1))


def replay_old_graph(model: nn.Module, launches: int) -> None:
    tokens = next(models.batches(1))
    model(tokens)
    replay = gpu.capture(lambda: model(tokens))
    gpu.pause_at("ready")
    for _ in range(launches):
        replay()
    gpu.pause_at("done")


def on_two_threads(model: nn.Module, _: int) -> None:
    """As on a GPU, the backward pass has a thread of its own."""
    loss = models.loss_of(model, next(models.batches(1)))

    def backward() -> None:
        gpu.use()
        loss.backward()

    thread = threading.Thread(target=backward)
    thread.start()
    thread.join()
    gpu.synchronize()


def compiled(model: nn.Module, steps: int) -> None:
    """Prints the code of each graph that is compiled."""

    def backend(graph: torch.fx.GraphModule, _: object) -> object:
        print(graph.code)
        return graph.forward

    model = torch.compile(model, backend=backend)
    for tokens in models.batches(steps):
        models.loss_of(model, tokens).backward()
    gpu.synchronize()


def distributed(model: nn.Module, steps: int) -> None:
    torch.distributed.init_process_group("gloo")
    if os.environ.get("SLEEPY_RANK") == os.environ["RANK"]:
        model.register_forward_pre_hook(lambda *_: time.sleep(0.05))
    train(nn.parallel.DistributedDataParallel(model), steps)
    torch.distributed.destroy_process_group()


def runs_out_of_memory(model: nn.Module, _: int) -> None:
    kept = []
    first, second = (layer.linear1 for layer in model.layers)
    first.register_forward_hook(lambda *_: kept.append(torch.empty(400 << 20, dtype=torch.uint8)))
    second.register_forward_hook(lambda *_: kept.append(torch.empty(2 << 30, dtype=torch.uint8)))
    gpu.pause_at("ready")
    model(next(models.batches(1)))


def faults(model: nn.Module, _: int) -> None:
    model.layers[1].norm2.register_forward_pre_hook(lambda *_: gpu.change_next_kernel(0, 1 << 44))
    model(next(models.batches(1)))
    gpu.synchronize()
    time.sleep(60)


def hangs(model: nn.Module, _: int) -> None:
    def wait(_module: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        gpu.change_next_kernel(3600)
        total = inputs[0].sum()
        print("hanging", flush=True)
        total.item()

    model.layers[1].linear2.register_forward_pre_hook(wait)
    gpu.pause_at("ready")
    model(next(models.batches(1)))


def main() -> None:
    task, name, number = sys.argv[1:]
    gpu.use()
    globals()[task](models.named(name), int(number))


if __name__ == "__main__":
    main()
