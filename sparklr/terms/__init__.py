"""What a model makes of its columns, with one file for each kind of term."""
