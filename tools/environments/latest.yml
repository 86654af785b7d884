# The newest transformers, with torchvision, for `make test-latest`. It is the reference for Qwen-VL:
# the video processors need torchvision, and the peers' release has wrong time positions.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - pyarrow=25.0.0
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - pip
  - pip:
      - transformers==5.27.1
      - av==19.1.0
      - peft==0.22.0
