# The formatters and linters of `make lint`. mypy is in peers.yml, beside what it reads.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1.0
  - clang=22.1.0 # for its built-in headers
  - ruff=0.16.9
