"""Writes the files of mindspore-checkpoints.tar.xz, with what MindSpore's own loader gives in `expected.npz`.

Needs mindspore: python write_mindspore_checkpoints.py OUT
"""

import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn
from mindspore.train import CheckpointConfig, Model, ModelCheckpoint, serialization

out = Path(sys.argv[1])
(out / "types").mkdir(parents=True)
values = np.linspace(-3, 3, 3 * 7 * 41).reshape(3, 7, 41)
small = ms.Tensor(values[0, :2, :3].astype("f4"))
listed = {name: small.astype(getattr(ms, name)) for name in ("float16", "bfloat16", "int64", "bool_")}
listed |= {"sliced": ms.Tensor(values, ms.float32), "scalar": ms.Tensor(2.5, ms.float32)}
serialization.SLICE_SIZE = 1  # KiB; in real files it is 512 MiB
parameters = [{"name": name, "data": each} for name, each in listed.items()]
file = str(out / "types/model.ckpt")
ms.save_checkpoint(parameters, file, append_dict={"note": "text"}, crc_check=True)
loaded = ms.load_checkpoint(file, crc_check=True)
np.savez(out / "expected.npz", **{name: loaded[name].float().asnumpy() for name in listed})

ms.set_seed(0)
net, x = nn.Dense(4, 4), np.random.default_rng(0).normal(size=(24, 4)).astype("f4")
saving = ModelCheckpoint("lenet", str(out / "series"), CheckpointConfig(save_checkpoint_steps=2, keep_checkpoint_max=9))
data = ms.dataset.NumpySlicesDataset((x, -x), ["x", "y"]).batch(6)
Model(net, nn.MSELoss(), nn.Adam(net.trainable_params())).train(2, data, [saving], dataset_sink_mode=False)
for graph in out.glob("series/*.meta"):
    graph.unlink()
