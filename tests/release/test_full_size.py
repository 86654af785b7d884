import gzip

from conftest import ROOT

MEBIBYTE = 2**20


def test_the_demo_learns(runtime):
    (runtime.folder / "exp.toml").write_text(f"extends = '{ROOT}/configs/demo.toml'")
    _, metrics = runtime.train("--nproc=2", "run.device=cpu")
    print(f"validation loss {metrics[-1]['val_loss']:.3f}")
    assert metrics[-1]["val_loss"] <= 2.78


def test_memory_does_not_grow_with_the_number_of_proteins(runtime):
    proteins = gzip.decompress((ROOT / "data/uniprot-2k.fasta.gz").read_bytes())
    peaks = []
    for copies in (50, 500):
        (runtime.folder / "many.fasta").write_bytes(proteins * copies)
        _, metrics = runtime.train(
            *["data.plugin=proteins", "data.path=many.fasta", "data.max_length=32"],
            *["data.shuffle=true", "model.preset=8M", "train.steps=5", "checkpoint.enabled=false"],
        )
        peaks.append(metrics[-1]["peak_memory_bytes"] / MEBIBYTE)
    print(f"100,000 and 1,000,000 proteins: {peaks[0]:.1f} and {peaks[1]:.1f} MiB")
    assert peaks[1] - peaks[0] < 8 * 900_000 / MEBIBYTE  # an index of 8 bytes a protein


def test_four_ranks_each_hold_a_quarter_of_esm2_150m(runtime):
    settings = ["model.preset=150M", "data.plugin=synthetic", "data.shape.length=4"]
    settings += ["train.steps=2", "train.batch_samples=4", "checkpoint.enabled=false"]
    one = runtime.train(*settings)[1][-1]
    four = runtime.train(*settings, "--strategy=fsdp", "--nproc=4")[1][-1]
    for key in ("peak_tensor_bytes", "peak_memory_bytes"):
        print(f"{key}: {one[key] / MEBIBYTE:.0f} MiB on 1 rank, {four[key] / MEBIBYTE:.0f} on 4")
    assert four["peak_tensor_bytes"] <= 0.30 * 16 * 148_139_553
