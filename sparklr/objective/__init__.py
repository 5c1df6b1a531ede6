"""The penalised loss and its derivatives, summed over blocks of rows."""
