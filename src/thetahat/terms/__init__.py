"""The parts of a linear predictor: formulas and their design matrices."""
