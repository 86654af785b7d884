runtime_add_layer(DEPENDS checkpoint data ops quantise)
