runtime_add_shared_code(autoencoder layers.cpp)
