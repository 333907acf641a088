"""Plans, power curves and simulated power. Private."""
