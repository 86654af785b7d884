import conftest
from conftest import BUILD, ROOT


def test_the_demo_learns_in_bf16_on_a_simulated_gpu(runtime, monkeypatch):
    (runtime.folder / "exp.toml").write_text(f"extends = '{ROOT}/configs/demo.toml'")
    runtime.deadline_seconds = 3600
    _, exact = runtime.train("run.device=cpu", "run.threads=1")
    monkeypatch.setattr(conftest, "PROGRAM", str(BUILD / "bin/runtime-sim"))
    folder, got = runtime.train("run.device=cuda", "run.threads=1")
    assert "Simulated GPU (sm_90), bf16" in (folder / "logs/rank-0.log").read_text()
    print(f"bf16: {got[-1]['val_loss']:.4f}, against {exact[-1]['val_loss']:.4f} in fp32")
    assert abs(got[-1]["val_loss"] / exact[-1]["val_loss"] - 1) <= 0.01
