"""Many shapes of loop. Each has four turns, and a faulty twin that takes log(0) in turn 2 on its last rank."""

import copy
import tempfile
import threading
from functools import partial

import lightning as L
import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers import Trainer, TrainingArguments

TURNS, FAULTY_TURN = 4, 2
RUNS, RANKS = {}, {}


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 8), nn.Linear(8, 4)

    def forward(self, x, eps):
        return torch.log(F.relu(self.down(self.up(x).tanh())) + eps)  # here


class Net(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.first, self.features, self.drop, self.last = nn.Linear(4, 4), Features(), nn.Dropout(0.1), nn.Linear(4, 2)
        self.reentrant = reentrant

    def forward(self, x, eps):
        run = (
            self.features
            if self.reentrant is None
            else partial(checkpoint, self.features, use_reentrant=self.reentrant)
        )
        return self.last(self.drop(run(self.first(x), eps)))


def batches(faulty):
    is_last = not distributed.is_initialized() or distributed.get_rank() == distributed.get_world_size() - 1
    for turn in range(TURNS):
        yield torch.randn(8, 4), torch.tensor(0.0 if faulty and is_last and turn == FAULTY_TURN else 0.5)


def loop(function=None, ranks=1):
    if function is None:
        return partial(loop, ranks=ranks)
    for kind in "healthy", "faulty":
        name = f"{kind}-{function.__name__}"
        RUNS[name], RANKS[name] = (
            partial(lambda faulty, marked: function(batches(faulty), marked), kind == "faulty"),
            ranks,
        )
    return function


def train(model, data, marked, optimizer=None):
    marked(model)
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)
    for batch in data:
        optimizer.zero_grad()
        loss = model(*batch).square().mean()
        loss.backward()
        optimizer.step()
        print(loss.item())


@loop
def foreach(data, marked):
    model = Net()
    train(model, data, marked, torch.optim.AdamW(model.parameters(), foreach=True))


@loop
def reentrant_checkpoint(data, marked):
    train(Net(True), data, marked)


@loop
def non_reentrant_checkpoint(data, marked):
    train(Net(False), data, marked)


def scaled(data, marked, **options):
    """The scale starts so high that the first steps are skipped."""
    model, scaler = Net(), torch.amp.GradScaler("cpu", init_scale=2.0**19, backoff_factor=2.0**-4)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, **options)
    marked(model)
    for batch in data:
        with torch.autocast("cpu", torch.float16):
            loss = model(*batch).float().square().mean()
        scaler.scale(loss).backward()
        if not options:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=False)
    assert scaler.get_scale() < 2**19


@loop
def scaler(data, marked):
    scaled(data, marked)


@loop
def fused_with_scaler(data, marked):
    scaled(data, marked, fused=True)


@loop
def accumulation(data, marked):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    marked(model)
    for x, eps in data:
        for part in x.chunk(4):
            model(part, eps).square().mean().backward()
        optimizer.step()
        model.zero_grad()


def adversarial(data, marked, every):
    generator, critic = Net(), nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 1))
    optimizers = [torch.optim.Adam(each.parameters()) for each in (generator, critic)]
    marked([generator, critic])
    for turn, batch in enumerate(data):
        fake = generator(*batch)
        optimizers[1].zero_grad()
        (critic(fake.detach()).mean() - critic(torch.randn(8, 2)).mean()).backward()
        optimizers[1].step()
        if turn % every == 0:
            optimizers[0].zero_grad()
            (-critic(generator(*batch)).mean()).backward()
            optimizers[0].step()


@loop
def two_optimizers(data, marked):
    adversarial(data, marked, 1)


@loop
def second_optimizer_now_and_then(data, marked):
    adversarial(data, marked, 3)


@loop
def closure(data, marked):
    model = Net()
    model.drop.p = 0
    optimizer = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=2)
    marked(model)
    for batch in data:

        def evaluate(batch=batch):
            optimizer.zero_grad()
            loss = model(*batch).square().mean()
            loss.backward()
            return loss

        optimizer.step(evaluate)


@loop
def validation_around(data, marked):
    def validate(count):
        with torch.inference_mode():
            for _ in range(count):
                model(torch.randn(8, 4), 0.5).square().mean().item()

    model = Net()
    validate(3)
    optimizer = torch.optim.Adam(model.parameters())
    marked(model)
    for batch in data:
        validate(40)
        model(*batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


@loop
def without_optimizer(data, marked):
    model = Net()
    marked(model)
    for batch in data:
        model.zero_grad()
        model(*batch).square().mean().backward()
        with torch.no_grad():
            for each in model.parameters():
                each -= 0.01 * each.grad


@loop
def optimizer_never_steps(data, marked):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    marked(model)
    for batch in data:
        optimizer.zero_grad()
        model(*batch).square().mean().backward()


@loop
def skips_bad_gradients(data, marked):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    marked(model)
    for batch in data:
        loss = model(*batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        if nn.utils.clip_grad_norm_(model.parameters(), 1).isfinite():
            optimizer.step()


def infer(data, mode):
    model = Net()
    with mode():
        for batch in data:
            model(*batch).argmax(1).tolist()


@loop
def inference_without_grad(data, marked):
    infer(data, torch.no_grad)


@loop
def inference_mode(data, marked):
    infer(data, torch.inference_mode)


@loop
def inference_with_grad(data, marked):
    infer(data, torch.enable_grad)


@loop
def teacher_and_penalty(data, marked):
    model = Net()
    teacher, optimizer = copy.deepcopy(model), torch.optim.Adam(model.parameters())
    marked([model, teacher])
    for x, eps in data:
        result = model(x.requires_grad_(), eps)
        (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        with torch.no_grad():
            target = teacher(x, 0.5)
        (F.mse_loss(result, target) + slope.square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        for own, new in zip(teacher.parameters(), model.parameters(), strict=True):
            own.data.lerp_(new.data, 0.1)


@loop
def in_a_thread(data, marked):
    thread = threading.Thread(target=train, args=(Net(), list(data), marked))
    thread.start()
    thread.join()


def of_own_rank(data):
    return ((x + distributed.get_rank(), eps) for x, eps in data)


@loop(ranks=2)
def ddp(data, marked):
    train(nn.parallel.DistributedDataParallel(Net()), of_own_rank(data), marked)


@loop(ranks=2)
def ddp_with_bucket_views(data, marked):
    model = nn.parallel.DistributedDataParallel(Net(), gradient_as_bucket_view=True)
    train(model, of_own_rank(data), marked, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))


@loop(ranks=2)
def fsdp2(data, marked):
    model, mesh = Net(), distributed.device_mesh.init_device_mesh("cpu", (2,))
    for each in model.features, model:
        fully_shard(each, mesh=mesh)
    train(model, of_own_rank(data), marked)


@loop(ranks=2)
def tensor_parallel(data, marked):
    model, mesh = Net(), distributed.device_mesh.init_device_mesh("cpu", (2,))
    parallelize_module(model.features, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    train(model, data, marked)


@loop
def lightning(data, marked):
    class Task(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return self.net(*batch).square().mean()

        def validation_step(self, batch):
            self.log("loss", self.net(batch, 0.5).square().mean())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    task = Task()
    marked(task)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = L.Trainer(max_epochs=1, gradient_clip_val=1, val_check_interval=3, accelerator="cpu", **quiet)
    loader = partial(torch.utils.data.DataLoader, batch_size=None)
    trainer.fit(task, loader(list(data)), loader([torch.randn(8, 4)]))


@loop
def trainer(data, marked):
    class Task(Net):
        def forward(self, x, eps):
            loss = super().forward(x, eps).square().mean()
            print(loss.item())
            return {"loss": loss}

    class Rows(torch.utils.data.IterableDataset):
        def __iter__(self):
            return ({"x": row, "eps": eps[None]} for x, eps in data for row in x)

    task, data = Task(), list(data)
    marked(task)
    with tempfile.TemporaryDirectory() as folder:
        options = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "max_steps": TURNS}
        options |= {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "bf16": True, "report_to": []}
        Trainer(task, TrainingArguments(folder, **options), train_dataset=Rows()).train()
