runtime_add_layer(DEPENDS hf preflight run)
