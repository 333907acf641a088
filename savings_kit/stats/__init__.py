"""Arrays in, arrays out: intervals, resampling, exact power and the verdict rule."""
