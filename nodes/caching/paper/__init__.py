"""The two published methods, and the block residual that they share."""
