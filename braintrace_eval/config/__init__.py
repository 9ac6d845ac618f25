"""The declaration of every setting, and the values that settings can take."""
