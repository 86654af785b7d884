find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  message(WARNING "zlib was not found: the proteins plugin is left out.")
  return()
endif()
runtime_add_plugin(proteins proteins.cpp fasta.cpp parquet.cpp residues.cpp)
target_link_libraries(proteins PRIVATE records ZLIB::ZLIB ${CMAKE_DL_LIBS})

find_package(ArrowParquet)
if(NOT TARGET Parquet::parquet_shared)
  message(NOTICE "Arrow's Parquet library was not found: proteins will read FASTA only.")
  return()
endif()
# A library of its own, which the plugin loads for the first Parquet file.
add_library(proteins_parquet MODULE parquet_column.cpp residues.cpp)
target_link_libraries(proteins_parquet PRIVATE data_files Parquet::parquet_shared)
target_link_options(proteins_parquet PRIVATE LINKER:--no-undefined)
set_target_properties(proteins_parquet PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/runtime)
