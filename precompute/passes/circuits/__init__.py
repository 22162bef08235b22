"""Learn each format's circuit, and check it by activation patching. `plan` has the stages."""
