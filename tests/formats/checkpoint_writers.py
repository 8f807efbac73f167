"""Writes checkpoints with their real writers, and beside each what the writer's own loader gives back.

python checkpoint_writers.py OUT: a case is the folder OUT/NAME, and OUT/NAME.npz has its values by node name.
"""

import argparse
import collections
import dataclasses
import io
import multiprocessing
import pathlib
import random
import sys
import tempfile

import accelerate
import lightning
import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import distributed, nn
from torch.distributed import checkpoint
from torch.distributed._shard import sharded_tensor
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from transformers.modeling_outputs import CausalLMOutput

OUT = pathlib.Path(sys.argv[1])
W = torch.arange(6.0).reshape(2, 3)
Pair = collections.namedtuple("Pair", "first second")


class Attributes(dict):
    pass


class Tagged(torch.Tensor):
    pass


@dataclasses.dataclass
class Result:
    scores: torch.Tensor
    note: str = ""


def folder(name):
    (OUT / name).mkdir(parents=True, exist_ok=True)
    return OUT / name


def expect(name, values):
    plain = {key: each.detach().double().numpy() if torch.is_tensor(each) else each for key, each in values.items()}
    np.savez(OUT / f"{name}.npz", **plain)


def saved(name, value, listed, **options):
    """`listed` takes what torch.load gives, and names its tensors."""
    torch.save(value, folder(name) / "model.pt", **options)
    expect(name, listed(torch.load(OUT / name / "model.pt", weights_only=False)))


def small_model():
    return nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 5), nn.Linear(5, 2))


def stepped(model, parameters=None):
    optimizer = torch.optim.AdamW(parameters or model.parameters())
    model(torch.randn(4, 3)).square().sum().backward()
    optimizer.step()
    return optimizer


def moments(model, optimizer, prefix):
    named = ((name, optimizer.state[each]) for name, each in model.named_parameters())
    return {f"{prefix}state.{name}.{key}": value for name, state in named for key, value in state.items()}


def objects():
    saved("named_tuple", Pair(W, W + 1), lambda x: {"0": x.first, "1": x.second})
    saved(
        "named_result", {"top": W.topk(2)}, lambda x: {"top.values": x["top"].values, "top.indices": x["top"].indices}
    )
    saved("model_output", CausalLMOutput(loss=W.sum(), logits=W), dict)
    saved("batch_encoding", transformers.BatchEncoding({"input_ids": W.long()}), dict)
    saved("dict_subclass", Attributes(w=W), dict)
    saved("default_dict", collections.defaultdict(float, w=W), dict)
    saved("deque", {"kept": collections.deque([W])}, lambda x: {"kept.0": x["kept"][0]})
    saved("dataclass", Result(W), lambda x: {"scores": x.scores})
    saved("subclass", {"w": W.as_subclass(Tagged)}, lambda x: {"w": x["w"].as_subclass(torch.Tensor)})
    saved("whole_module", small_model(), lambda x: x.state_dict())
    parameter, tagged = nn.Parameter(W.clone()), W.clone()
    parameter.main_grad, parameter.is_shared, tagged.scale = W + 1, True, W + 2
    saved(
        "attributes",
        {"p": parameter, "t": tagged},
        lambda x: x | {"p.main_grad": x["p"].main_grad, "t.scale": x["t"].scale},
    )
    cyclic = {"w": W}
    cyclic["self"] = cyclic
    saved("cyclic", cyclic, lambda x: {"w": x["w"]})
    keys = 0.5, (1, "a"), -1, 0, None, True, np.int64(7)
    saved("odd_keys", {key: W + place for place, key in enumerate(keys)}, lambda x: {str(k): v for k, v in x.items()})
    arrays = {"plain": np.linspace(-1, 1, 300, dtype="f4"), "fortran": np.asfortranarray(W.numpy()), "none": np.ones(0)}
    arrays |= {"big_endian": np.arange(3, dtype=">i4"), "byte": np.array([98], "u1"), "scalar": np.array(2.5)}
    for protocol in 2, 4, 5:
        saved(f"arrays_{protocol}", arrays, dict, pickle_protocol=protocol)
    strangers = [argparse.Namespace(lr=1, dtype=torch.bfloat16), pathlib.Path("a"), range(3), io.BytesIO(b"abc")]
    strangers += np.array(["text"]), np.float64("inf"), random.getstate(), {1}, bytearray(b"a"), len
    saved("without_tensors", {"args": strangers, "w": W}, lambda x: {"w": x["w"]})
    torch.save(argparse.Namespace(lr=1), folder("without_tensors") / "args.pt")
    torch.save({"mask": torch.zeros(1).expand(8, 32, 512, 512)}, folder("broadcast") / "model.pt")


def objects_in_a_distributed_checkpoint():
    held = {"pair": (W, W.T + 1), "result": Result(W + 2), "array": np.linspace(-1, 1, 5), "rate": np.float64(0.1)}
    writer = checkpoint.FileSystemWriter(OUT / "distributed_objects", single_file_per_rank=False)
    checkpoint.save(held | {"args": argparse.Namespace(lr=1)}, storage_writer=writer, no_dist=True)
    loaded = dict.fromkeys(held)
    checkpoint.load(loaded, checkpoint_id=writer.path, no_dist=True)
    pair = {f"pair.{place}": each for place, each in enumerate(loaded["pair"])}
    expect("distributed_objects", pair | {"result.scores": loaded["result"].scores, "array": loaded["array"]})


def distributed_checkpoints_that_are_not_read():
    checkpoint.save({"w": W}, checkpoint_id=OUT / "index_per_rank", no_dist=True, use_collectives=False)
    writer = checkpoint.FileSystemWriter(OUT / "other_shards", serialization_format=SerializationFormat.SAFETENSORS)
    checkpoint.save({"w": W}, storage_writer=writer, no_dist=True)


def devices():
    """No NPU or TPU is here, so the one thing that each changes in a file is imitated."""

    class OnXla(torch.Tensor):
        def __reduce_ex__(self, protocol):
            return torch._utils._rebuild_device_tensor_from_cpu_tensor, (W, W.dtype, "cpu", False)

    saved("xla", {"w": W.as_subclass(OnXla)}, dict)
    original = torch._utils.get_tensor_metadata
    torch._utils.get_tensor_metadata = lambda _: dict.fromkeys(["base_sizes_/2/3/", "npu_format_/ND"], True)
    torch.save({"w": W}, folder("npu") / "model.pt")
    torch._utils.get_tensor_metadata = original
    expect("npu", {"w": W})
    packed = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file({"w": packed}, folder("float4") / "model.safetensors")
    torch.save({"w": packed}, folder("float4_pt") / "model.pt")
    for name in "float4", "float4_pt":
        expect(name, {"w": np.array([[0.5, 1, 6, -6]])})


def optimizers():
    model = small_model()
    optimizer = stepped(model)
    weights = {f"model.{key}": value for key, value in model.state_dict().items()}
    both = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    saved("optimizer_beside_model", both, lambda _: weights | moments(model, optimizer, "optimizer."))
    optimizer = stepped(model, list(model.parameters())[::-1])
    both = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    saved("optimizer_in_another_order", both, lambda _: moments(model, optimizer, "optimizer."))
    optimizer = stepped(model, list(model.named_parameters())[::-1])
    saved("optimizer_with_names", optimizer.state_dict(), lambda _: moments(model, optimizer, ""))


def libraries():
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, vocab_size=20))
    llama.save_pretrained(folder("sharded"), max_shard_size="2KB")
    expect("sharded", transformers.LlamaForCausalLM.from_pretrained(OUT / "sharded").state_dict())
    options = {"max_steps": 2, "save_steps": 1, "report_to": [], "use_cpu": True, "disable_tqdm": True}
    rows = [{"input_ids": each, "labels": each} for each in torch.randint(0, 20, (16, 4))]
    trainer = transformers.Trainer(llama, transformers.TrainingArguments(OUT / "trainer", **options), None, rows)
    trainer.train()
    last = load_file(OUT / "trainer/checkpoint-2/model.safetensors")
    expect("trainer", last | moments(llama, trainer.optimizer.optimizer, "optimizer/"))

    accelerator, model = accelerate.Accelerator(cpu=True), small_model()
    model, optimizer = accelerator.prepare(model, stepped(model))
    accelerator.save_state(OUT / "accelerate", safe_serialization=False)
    expect("accelerate", model.state_dict() | moments(model, optimizer, "optimizer/"))

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = small_model()

        def training_step(self, batch):
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(max_epochs=1, default_root_dir=OUT / "lightning", accelerator="cpu", **quiet)
    trainer.fit(task := Task(), torch.utils.data.DataLoader(torch.randn(8, 3), 4))
    weights = {f"state_dict.{key}": value for key, value in task.state_dict().items()}
    expect("lightning", weights | moments(task, trainer.optimizers[0], "optimizer_states.0."))


def flattened(tree, prefix=""):
    items = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    nested = {key: value for name, each in items for key, value in flattened(each, f"{prefix}{name}.").items()}
    return {prefix[:-1]: tree} if torch.is_tensor(tree) else nested


def on_rank(rank, group):
    distributed.init_process_group("gloo", f"file://{group}", rank=rank, world_size=2)
    torch.manual_seed(0)
    mesh = distributed.device_mesh.init_device_mesh("cpu", (2,))
    model = fully_shard(small_model(), mesh=mesh)
    weights, state = get_state_dict(model, stepped(model))
    columns = distribute_tensor(torch.randn(4, 7).bfloat16(), mesh, [Shard(1)])
    checkpoint.save({"model": weights, "optimizer": state, "columns": columns, "step": 3}, checkpoint_id=OUT / "fsdp")
    torch.save(weights, folder("dtensors") / f"model_world_size_2_rank_{rank}.pt")
    shard = sharded_tensor.Shard.from_tensor_and_offsets(W + rank, [2 * rank, 0], rank)
    torch.save({"w": sharded_tensor.init_from_local_shards([shard], 4, 3)}, folder("fsdp1") / f"model_rank_{rank}.pt")
    whole = {key: each.full_tensor() if hasattr(each, "full_tensor") else each for key, each in weights.items()}
    if rank:
        expect(
            "dtensors", {key: each.to_local() if hasattr(each, "to_local") else each for key, each in weights.items()}
        )
        weights["2.weight"].to_local()[1, 2] = torch.nan
    else:
        save_file({key: each.contiguous() for key, each in whole.items()}, folder("consolidated") / "model.safetensors")
    checkpoint.save(weights, checkpoint_id=OUT / "fsdp_with_nan")


def two_ranks():
    with tempfile.TemporaryDirectory() as scratch:
        start = multiprocessing.get_context("fork").Process
        processes = [start(target=on_rank, args=(rank, f"{scratch}/group")) for rank in (0, 1)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        dcp_to_torch_save(OUT / "fsdp", f"{scratch}/whole.pt")
        expect("fsdp", flattened(torch.load(f"{scratch}/whole.pt", weights_only=False)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for write in two_ranks, objects, objects_in_a_distributed_checkpoint, devices, optimizers, libraries:
        write()
    distributed_checkpoints_that_are_not_read()
