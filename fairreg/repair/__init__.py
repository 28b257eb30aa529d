"""Post-processors: they make any model fairer from its scores, without retraining. No torch."""
