"""Where the time and the cards of recorded runs went, and what to ask for next time."""
