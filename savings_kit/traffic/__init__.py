"""An A/B test on live traffic, in which the arms got different requests."""
