runtime_add_shared_code(protein_files fasta.cpp parquet.cpp residues.cpp sources.cpp table.cpp
  vocabulary.cpp)
target_link_libraries(protein_files PUBLIC sheets runtime::compression runtime::records)
