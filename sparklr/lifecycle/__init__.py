"""The model store, and the checks that decide promotion. docs/gate.md names the method of each check."""
