import subprocess
import sys

SCRIPT = """
import sys, numpy as np, foldwise as fw
X = np.random.default_rng(0).normal(size=(40, 6, 6))
model = fw.CNN((3,), batch_norm=True, dropout=0.1)
fw.cross_validate(model, X, np.arange(40) % 2, cv=2, epochs=1, progress=False)
print(*(name.split(".")[-1] for name in sys.modules if ".compiled.kernels." in name))
"""


def test_a_plain_chain_does_not_wait_for_the_other_kernels():
    loaded = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "basic_layers" in loaded
    assert not {"graph_layers", "recurrent"} & set(loaded)
