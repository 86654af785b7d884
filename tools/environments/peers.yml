# PyTorch, transformers and diffusers for `make bench` and `make test-peers`, on the product's LibTorch build.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  - transformers=5.9.0
  - diffusers=0.35.2
  - peft=0.18.1
  - safetensors=0.7.0
  - pyarrow=25.0.0
  - pillow=12.3.0
  - matplotlib-base=3.10.9
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - mypy=1.20.0
  - openmpi=5.0.11
  - gxx=15.3.0 # for torch.compile
  - pip
  - pip:
      - av==19.1.0 # writes the test videos, and is the reference for decoding them
      - expecttest==0.3.0 # for PyTorch's reference layouts of FP8 and FP4; conda-forge lacks it
      - tensorboard==2.21.0 # conda-forge's needs a gRPC that conflicts with this PyTorch's
