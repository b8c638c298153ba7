"""`method=tuned`: one prior on the velocity gives the plan, the forecasts and their correction."""
