"""What is here: the cards, the cores and memory, and which card serves which type."""
