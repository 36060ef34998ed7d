"""How a command is started."""
