# Defines Parquet::parquet_shared, from Arrow's own CMake package or else from a pyarrow wheel,
# which has the libraries and their headers but no such package.
find_package(Parquet QUIET GLOBAL)
find_path(PYARROW_DIR include/parquet/file_reader.h HINTS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES pyarrow
  NO_DEFAULT_PATH)
if(NOT Parquet_FOUND AND PYARROW_DIR)
  file(GLOB libraries ${PYARROW_DIR}/libparquet.so.* ${PYARROW_DIR}/libarrow.so.*)
  add_library(Parquet::parquet_shared INTERFACE IMPORTED GLOBAL)
  target_include_directories(Parquet::parquet_shared INTERFACE ${PYARROW_DIR}/include)
  target_link_libraries(Parquet::parquet_shared INTERFACE ${libraries})
endif()
