# Builds the conda package of packaging/conda/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build=0.63.0
