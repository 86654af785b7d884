runtime_add_layer(DEPENDS comm data formats model)
