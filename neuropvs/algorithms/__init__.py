"""The nine predictors and their tuning."""
