"""How a source of runs could be read: the candidates for each role, and options that were tried."""
