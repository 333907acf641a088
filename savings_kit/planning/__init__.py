"""Plans, power curves and simulated power."""
