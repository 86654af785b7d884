find_package(ZLIB REQUIRED)
runtime_add_plugin(proteins proteins.cpp fasta.cpp parquet.cpp residues.cpp)
target_link_libraries(proteins PRIVATE runtime::records ZLIB::ZLIB ${CMAKE_DL_LIBS})

if(NOT RUNTIME_PARQUET)
  return()
endif()
find_package(ArrowParquet)
if(NOT TARGET Parquet::parquet_shared)
  message(FATAL_ERROR "CMake did not find Arrow's Parquet library. Install libparquet from "
    "conda-forge or pyarrow from PyPI, and add its folder to CMAKE_PREFIX_PATH. To have the "
    "proteins plugin read only FASTA, set -DRUNTIME_PARQUET=OFF.")
endif()
# The plugin loads this separate library when it opens its first Parquet file.
add_library(proteins_parquet MODULE parquet_column.cpp residues.cpp)
target_link_libraries(proteins_parquet PRIVATE runtime::files Parquet::parquet_shared)
target_link_options(proteins_parquet PRIVATE LINKER:--no-undefined)
set_target_properties(proteins_parquet PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/runtime)
