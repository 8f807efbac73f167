import subprocess
import sys

TWO_MODELS = """
import torch
from torch import nn

torch.manual_seed(0)
encoder, decoder = (nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1)) for _ in range(2))
optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.01)
for step in range(8):
    if step == 2:
        encoder.eval()
    if step == 5:
        decoder.eval()
    optimizer.zero_grad()
    decoder(encoder(torch.randn(4, 8))).square().mean().backward()
    optimizer.step()
"""


def test_each_model_in_eval_mode_has_its_own_first_iteration_and_line(tmp_path, diagnose):
    (tmp_path / "train.py").write_text(TWO_MODELS)
    record = [sys.executable, "-m", "dumpscope", "record", "--level", "light", "-o", "run"]
    subprocess.run([*record, "--", sys.executable, "train.py"], cwd=tmp_path, capture_output=True, timeout=120)
    found = [(each["iterations"], each["source"]["code"]) for each in diagnose(tmp_path / "run")["findings"]]
    assert found == [([2, 7], "encoder.eval()"), ([5, 7], "decoder.eval()")]
