"""Instructions aimed at the model. The signals are data, in the TOML files here; `weighing` adds them up."""
