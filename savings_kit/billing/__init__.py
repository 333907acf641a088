"""Why a bill moved, and how its records tie to the invoice. Private."""
