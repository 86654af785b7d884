# Sourced by the scripts that build: how CMake uses the environment in ENVIRONMENT_PREFIX.
prefix=$ENVIRONMENT_PREFIX
compilers=$prefix/bin/$(uname -m)-conda-linux-gnu
cmake_flags=(-DCMAKE_C_COMPILER="$compilers-gcc" -DCMAKE_CXX_COMPILER="$compilers-g++"
  -DCMAKE_BUILD_RPATH="$prefix/lib" -DRUNTIME_WERROR="${CI:-false}")
if [[ ${prefix##*/} == wheel* ]]; then
  packages=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  cmake_flags+=(-DCMAKE_PREFIX_PATH="$prefix;$packages" -DRUNTIME_TESTS=OFF)
else
  cmake_flags+=(-DCMAKE_PREFIX_PATH="$prefix")
fi

# Flags that another activated environment exports would mix its libraries in.
unset CFLAGS CXXFLAGS LDFLAGS
# A source that includes LibTorch takes up to 2 GB to compile.
jobs=$(awk -v cores="$(nproc)" '/MemTotal/ { n = int($2 / 2e6); print n < 1 ? 1 : n < cores ? n : cores }' /proc/meminfo)
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}

# Whether the build folder is new, or was configured for another environment or an older one.
is_stale() {
  [[ ! $1/build.ninja -nt $prefix/installed.yml ]] || ! grep -qF "$compilers-g++" "$1/CMakeCache.txt"
}
