# Clang with libFuzzer and the sanitizers, for tools/fuzz.sh. The libraries are those of environment.yml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.1.0
  - compiler-rt=22.1.0
  - llvm-tools=22.1.0 # for llvm-symbolizer
