runtime_add_shared_code(parquet_file arrow_library.cpp parquet_file.cpp parts.cpp)
target_link_libraries(parquet_file PUBLIC runtime::records PRIVATE ${CMAKE_DL_LIBS})
runtime_add_shared_code(sheets csv_rows.cpp numbers.cpp parquet_rows.cpp sheet.cpp)
target_link_libraries(sheets PUBLIC parquet_file runtime::compression)

if(RUNTIME_TOKENIZERS)
  runtime_add_shared_code(tables embedded.cpp fields.cpp rows.cpp splits.cpp)
  target_link_libraries(tables PUBLIC parquet_file runtime::records PRIVATE runtime::tokenizers)
endif()

if(NOT RUNTIME_PARQUET)
  return()
endif()
find_package(ArrowParquet)
if(NOT TARGET Parquet::parquet_shared)
  message(FATAL_ERROR "CMake did not find Arrow's Parquet library. Install libparquet from "
    "conda-forge or pyarrow from PyPI, and add its folder to CMAKE_PREFIX_PATH. To build datasets "
    "that read no Parquet and no CSV, set -DRUNTIME_PARQUET=OFF.")
endif()
# A dataset loads this separate library when it opens its first Parquet or CSV file.
add_library(parquet_reader MODULE arrow_csv.cpp arrow_file.cpp)
target_include_directories(parquet_reader PRIVATE ..)
target_link_libraries(parquet_reader PRIVATE runtime::files Parquet::parquet_shared)
target_link_options(parquet_reader PRIVATE LINKER:--no-undefined)
set_target_properties(parquet_reader PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/runtime)
