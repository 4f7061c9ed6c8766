"""Between bundle files and the model."""
