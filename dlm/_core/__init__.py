"""What every topic shares: checks of input, scaling, threads, progress and the shell of a fit."""
