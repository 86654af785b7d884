#!/usr/bin/env bash
# Packs the sources, and the libraries that an offline GPU node lacks, as build/bundle.tar.xz.
# The node supplies PyTorch's wheel, CUDA, CMake, ninja and a compiler.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$ENVIRONMENT_PREFIX
stage=build/bundle/runtime
rm -rf build/bundle
mkdir -p "$stage/deps"
tar -c --exclude=__pycache__ CMakeLists.txt Makefile README.md pyproject.toml \
  bench cmake configs core data docs examples plugins sdk tests tools | tar -x -C "$stage"

# Of Boost, only the libraries that our sources reach.
boost=$(ninja -C build -t deps | grep -oE '/include/boost/[^/]+' | sort -u | cut -c2-)
# libarchive is left out, and with it tar shards: what it links is ten times the rest.
sentencepiece_needs=$(ldd "$prefix/lib/libsentencepiece.so" | grep -oE 'lib(absl|protobuf|utf8_)[^ /]*\.so' |
  sort -u | sed 's|.*|lib/&*|')
# shellcheck disable=SC2086
(cd "$prefix" && tar -c $boost $sentencepiece_needs \
  include/{CLI,fmt,hwy,indicators,nlohmann,spdlog,toml++,xxhash.h,zconf.h,zlib.h} \
  include/{jconfig.h,jerror.h,jmorecfg.h,jpeglib.h,libexif,libpng16,png*.h,webp} \
  include/{pcre2.h,sentencepiece_processor.h,utf8proc.h} \
  lib/cmake/{fmt,hwy,indicators,spdlog,tomlplusplus} share/cmake/{CLI11,nlohmann_json} \
  lib/lib{fmt,spdlog,z,jpeg,png16,webp,webpdemux,sharpyuv,exif,pcre2-8,sentencepiece,utf8proc}.so* \
  lib/libhwy*) | tar -x -C "$stage/deps"

tar -cJf build/bundle.tar.xz -C build/bundle runtime
rm -rf build/bundle
echo "build/bundle.tar.xz: $(du -m build/bundle.tar.xz | cut -f1) MB"
echo "On the node: tar -xf bundle.tar.xz && make -C runtime gpu-check"
