# The formatters and linters of `make lint`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1.0
  - ruff=0.16.9
  - mypy=2.3.0
