"""Who gets the machine: plans, placement and the ledger that all runs share."""
