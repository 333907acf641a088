"""Other plausible readings of the same data. One that would change the answer is a doubt."""
