runtime_add_layer(DEPENDS preflight startup)
