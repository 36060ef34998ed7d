"""What a task may ask for: accelerator types, defaults and the rules. Pure."""
