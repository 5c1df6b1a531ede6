"""The model store, and the checks that decide promotion. docs/retraining.md names the method of each check."""
