runtime_add_layer(DEPENDS hf launch startup)
