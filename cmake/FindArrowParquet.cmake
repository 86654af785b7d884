# Defines Parquet::parquet_shared. A pyarrow wheel in CMAKE_PREFIX_PATH is preferred, since our wheel
# must link against it. pyarrow ships the libraries and their headers, but not Arrow's CMake package.
find_path(PYARROW_DIR include/parquet/file_reader.h HINTS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES pyarrow
  NO_DEFAULT_PATH)
if(NOT PYARROW_DIR MATCHES "/pyarrow$")
  find_package(Parquet QUIET GLOBAL)
else()
  file(GLOB libraries ${PYARROW_DIR}/libparquet.so.* ${PYARROW_DIR}/libarrow.so.*)
  add_library(Parquet::parquet_shared INTERFACE IMPORTED GLOBAL)
  target_include_directories(Parquet::parquet_shared INTERFACE ${PYARROW_DIR}/include)
  target_link_libraries(Parquet::parquet_shared INTERFACE ${libraries})
endif()
