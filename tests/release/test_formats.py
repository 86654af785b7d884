from conftest import ROOT

LIMITS = {f"precision.fp8={name}": 0.01 for name in ("delayed", "current", "block", "mxfp8")}
LIMITS["precision.fp4=nvfp4"] = 0.03


def test_the_demo_learns_as_well_in_fp8_and_fp4(runtime):
    (runtime.folder / "exp.toml").write_text(f"extends = '{ROOT}/configs/demo.toml'")
    runtime.deadline_seconds = 3600

    def loss(*settings):
        _, metrics = runtime.train(
            "--nproc=2", "run.device=cpu", "precision.emulate=true", *settings
        )
        return metrics[-1]["val_loss"]

    exact = loss()
    for setting, limit in LIMITS.items():
        got = loss(setting)
        print(f"{setting}: {got:.4f}, against {exact:.4f} in fp32")
        assert got != exact
        assert abs(got / exact - 1) <= limit
